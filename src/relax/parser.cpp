#include "relax/parser.h"

#include <unordered_set>
#include <utility>

#include "relax/expression_parser.h"
#include "support/error.h"

namespace insitu::relax {
namespace {

class ModuleParser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  std::vector<Module> modules() {
    while (!at(Token::Kind::End)) outer_statement();
    if (!loose_.functions.empty()) modules_.push_back(std::move(loose_));
    for (Module& module : modules_) {
      module.file = file();
      std::unordered_set<std::string_view> names;
      for (const Function& function : module.functions) {
        if (!names.insert(function.name).second) {
          fail_here(function.at, fmt::format("{} is defined twice", function.name));
        }
      }
    }
    return std::move(modules_);
  }

 private:
  void skip_line() {
    while (!at(Token::Kind::End) && take().kind != Token::Kind::Newline) {
    }
  }

  void end_line() {
    if (!at(Token::Kind::Newline)) expected("the end of the line");
    take();
  }

  /// The last part of the decorator that the cursor is at, such as "ir_module".
  std::string_view decorator_word() const {
    size_t last = 1;
    while (at(".", last + 1)) last += 2;
    return at("@") ? peek(last).text : "";
  }

  bool at_function() const {
    return decorator_word() == "function" || decorator_word() == "prim_func";
  }

  void outer_statement() {
    if (at(Token::Kind::Indent) || at(Token::Kind::Dedent)) {
      take();
    } else if (decorator_word() == "ir_module") {
      modules_.push_back(module_class());
    } else if (at_function() && !at("tf", 1)) {
      loose_.globals = globals_;
      loose_.functions.push_back(function());
    } else if (at("from") || at("import")) {
      import_line();
    } else if (at(Token::Kind::Name) && at("=", 1)) {
      global_assignment();
    } else {
      skip_line();
    }
  }

  void import_line() {
    const bool from_script = at("tvm", 1) && at("script", 3);
    for (; from_script && !at(Token::Kind::Newline); take()) {
      if (!at("as", 1)) continue;
      const std::string alias(peek(2).text);
      if (at("relax")) add_alias(alias, "R");
      if (at("tir") || at("tirx")) add_alias(alias, "T");
      if (at("ir")) add_alias(alias, "I");
    }
    skip_line();
  }

  /// One that is not in the subset only matters if the module uses it, which is an error then.
  void global_assignment() {
    const size_t start = cursor();
    Statement assignment{Statement::Kind::Assign, peek().at};
    assignment.target = {Expr::Kind::Name, peek().at, std::string(peek().text)};
    try {
      assignment = simple_statement();
      end_line();
    } catch (const Error&) {
      assignment.value = {};
      rewind(start);
      skip_line();
    }
    globals_.push_back(std::move(assignment));
  }

  Module module_class() {
    Module module;
    module.globals = globals_;
    skip_line();
    expect("class");
    module.name = identifier();
    if (accept("(")) {
      if (!at(")")) expression();
      expect(")");
    }
    suite([&] {
      if (at("@") || at("def")) {
        module.functions.push_back(function());
      } else {
        statement(module.attributes);
      }
    });
    return module;
  }

  Function function() {
    if (!at_function()) {
      fail_here(peek().at, "only @R.function and @T.prim_func can be defined in a module");
    }
    Function result;
    const char* standard = decorator_word() == "function" ? "R.function" : "T.prim_func";
    take();
    result.decorator = expression();
    (result.decorator.items.empty() ? result.decorator : result.decorator.items[0]) =
        Expr{Expr::Kind::Name, result.decorator.at, standard};
    end_line();
    expect("def");
    result.at = peek().at;
    result.name = identifier();
    signature(result);
    result.body = block();
    return result;
  }

  void signature(Function& function) {
    for (bool more = accept("["); more; more = !accept("]")) {
      function.size_parameters.push_back(identifier());
      if (accept(":")) expression();
      if (!at("]")) expect(",");
    }
    expect("(");
    std::unordered_set<std::string> names;
    while (!accept(")")) {
      const Position start = peek().at;
      const std::string name = identifier();
      if (!names.insert(name).second) {
        fail_here(start, fmt::format("there are two parameters called {}", name));
      }
      function.parameters.push_back({name, start, accept(":") ? expression() : Expr{}});
      if (!at(")") && !accept(",")) expected("',' or ')'");
    }
    if (accept("->")) function.result = expression();
  }

  /// A colon, and the lines that it governs.
  template <typename Line>
  void suite(const Line& line) {
    Nesting nesting(*this);
    nesting.deepen();
    expect(":");
    if (!at(Token::Kind::Newline)) {
      line();
      return;
    }
    take();
    if (!at(Token::Kind::Indent)) expected("an indented block");
    take();
    while (!at(Token::Kind::Dedent)) line();
    take();
  }

  Statements block() {
    Statements statements;
    suite([&] { statement(statements); });
    return statements;
  }

  void statement(Statements& statements) {
    if (at("@") || at("def")) {
      fail_here(peek().at, "closures are not supported; define the function in the module",
                ErrorCode::Unsupported);
    }
    if (at("while")) fail_here(peek().at, "a while loop is not supported", ErrorCode::Unsupported);
    if (at("if") || at("for") || at("with")) {
      statements.push_back(compound_statement());
      return;
    }
    for (bool more = true; more; more = accept(";") && !at(Token::Kind::Newline)) {
      if (accept("pass")) continue;
      Statement next = simple_statement();
      const bool docstring =
          next.kind == Statement::Kind::Evaluate && next.value.kind == Expr::Kind::String;
      if (!docstring) statements.push_back(std::move(next));
    }
    end_line();
  }

  Statement compound_statement() {
    Statement result{Statement::Kind::If, peek().at};
    if (accept("for")) {
      result.kind = Statement::Kind::For;
      result.target = expression_list();
      expect("in");
    } else if (take().text == "with") {
      result.kind = Statement::Kind::With;
    }
    result.value = expression();
    if (result.kind == Statement::Kind::With && accept("as")) result.target = expression();
    result.body = block();
    if (result.kind != Statement::Kind::If) return result;
    Nesting nesting(*this);
    nesting.deepen();
    if (at("elif")) {
      result.otherwise.push_back(compound_statement());
    } else if (accept("else")) {
      result.otherwise = block();
    }
    return result;
  }

  Statement simple_statement() {
    Statement result{Statement::Kind::Return, peek().at};
    if (accept("return")) {
      if (!at(Token::Kind::Newline)) result.value = expression_list();
      return result;
    }
    if (accept("assert")) {
      result.kind = Statement::Kind::Assert;
      result.value = expression_list();
      return result;
    }
    Expr first = expression_list();
    const bool updates = at("+=") || at("-=") || at("*=") || at("/=") || at("|=") || at("&=");
    if (!updates && !at(":") && !at("=")) {
      result.kind = Statement::Kind::Evaluate;
      result.value = std::move(first);
      return result;
    }
    result.kind = Statement::Kind::Assign;
    result.target = std::move(first);
    if (updates) {
      const Token& symbol = take();
      result.value = {Expr::Kind::Operator,
                      symbol.at,
                      std::string(1, symbol.text[0]),
                      {result.target, expression()}};
      return result;
    }
    if (accept(":")) result.annotation = expression();
    if (accept("=")) result.value = expression_list();
    return result;
  }

  std::vector<Module> modules_;
  Module loose_;
  Statements globals_;
};

}  // namespace

Module parse_module(std::string_view bytes, const std::string& file, const std::string& entry) {
  const std::string text = decode_text(bytes, file);
  if (text.find_first_not_of(" \t\n") == std::string::npos) fail_at({file}, "the text is empty");
  std::vector<Module> modules = ModuleParser(text, file).modules();
  if (modules.empty()) {
    fail_at({file, 1, 1}, "no Relax module here: expected @I.ir_module or @R.function");
  }
  std::vector<Module*> fitting;
  for (Module& module : modules) {
    if (module.find(entry) != nullptr) fitting.push_back(&module);
  }
  if (fitting.size() <= 1) return std::move(fitting.empty() ? modules.back() : *fitting[0]);
  for (auto it = fitting.rbegin(); it != fitting.rend(); ++it) {
    if ((*it)->name == "Module") return std::move(**it);
  }
  const Position second = fitting[1]->find(entry)->at;
  fail_at({file, second.line, second.column},
          "both {} and {} have a function {}; keep one module, or call it Module", fitting[0]->name,
          fitting[1]->name, entry);
}

}  // namespace insitu::relax
