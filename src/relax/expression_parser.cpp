#include "relax/expression_parser.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "support/error.h"

namespace insitu::relax {
namespace {

using Kind = Expr::Kind;

template <typename... Items>
Expr make(Kind kind, Position at, std::string_view text = {}, Items&&... items) {
  Expr expr{kind, at, std::string(text)};
  (expr.items.push_back(std::forward<Items>(items)), ...);
  return expr;
}

std::string without_underscores(std::string_view number) {
  std::string digits(number);
  std::erase(digits, '_');
  return digits;
}

bool is_taller_than(const Expr& expr, int height) {
  return height == 0 || std::any_of(expr.items.begin(), expr.items.end(), [&](const Expr& item) {
           return is_taller_than(item, height - 1);
         });
}

void move_to(Expr& expr, Position at) {
  expr.at = at;
  for (Expr& item : expr.items) move_to(item, at);
}

}  // namespace

int binary_precedence(std::string_view symbol) {
  static const std::unordered_map<std::string_view, int> kLevels = {
      {"or", 1}, {"and", 2}, {"<", 4},  {"<=", 4},  {">", 4},  {">=", 4}, {"==", 4},
      {"!=", 4}, {"|", 5},   {"^", 6},  {"&", 7},   {"<<", 8}, {">>", 8}, {"+", 9},
      {"-", 9},  {"*", 10},  {"/", 10}, {"//", 10}, {"%", 10}, {"@", 10}, {"**", 12}};
  if (symbol.empty() || symbol == "," || symbol == ")") return 0;
  const auto found = kLevels.find(symbol);
  return found == kLevels.end() ? 0 : found->second;
}

int unary_precedence(std::string_view symbol) {
  if (symbol == "not") return 3;
  return symbol == "-" || symbol == "+" || symbol == "~" ? 11 : 0;
}

bool is_reserved_word(std::string_view word) {
  static const std::unordered_set<std::string_view> kWords = {
      "and",    "as",   "assert", "async",  "await",  "break",   "class",    "continue",
      "def",    "del",  "elif",   "else",   "except", "finally", "for",      "from",
      "global", "if",   "import", "in",     "is",     "lambda",  "nonlocal", "not",
      "or",     "pass", "raise",  "return", "try",    "while",   "with",     "yield"};
  return kWords.contains(word);
}

ExpressionParser::ExpressionParser(std::string_view text, std::string file)
    : file_(std::move(file)), tokens_(tokenize(text, file_)) {}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() {
  const Token& token = peek();
  if (token.kind != Token::Kind::End) ++next_;
  return token;
}

bool ExpressionParser::accept(std::string_view text) {
  if (!at(text)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) expected(fmt::format("'{}'", text));
}

std::string ExpressionParser::identifier() {
  if (!at(Token::Kind::Name) || is_reserved_word(peek().text)) expected("a name");
  return std::string(take().text);
}

void ExpressionParser::fail_here(Position position, const std::string& message,
                                 ErrorCode code) const {
  throw Error(message, {file_, position.line, position.column}, code);
}

void ExpressionParser::expected(std::string_view what) const {
  std::string found = fmt::format("'{}'", peek().text);
  if (at(Token::Kind::String)) found = "a string";
  if (at(Token::Kind::Newline)) found = "the end of the line";
  if (at(Token::Kind::Indent)) found = "an indent";
  if (at(Token::Kind::Dedent)) found = "the end of the block";
  if (at(Token::Kind::End)) found = "the end of the file";
  fail_here(peek().at, fmt::format("syntax error: expected {}, found {}", what, found));
}

void ExpressionParser::add_alias(std::string alias, std::string standard) {
  if (alias != standard) aliases_[std::move(alias)] = std::move(standard);
}

void ExpressionParser::Nesting::deepen() {
  if (++parser_.depth_ > kMaxNesting) parser_.too_deep(parser_.peek().at);
}

void ExpressionParser::too_deep(Position position) const {
  fail_here(position, fmt::format("the text is nested more than {} levels deep", kMaxNesting));
}

template <typename Item>
bool ExpressionParser::separated(std::string_view closer, const Item& item) {
  bool comma = false;
  while (!accept(closer)) {
    item();
    if (at(closer)) continue;
    if (!accept(",")) expected(fmt::format("',' or '{}'", closer));
    comma = true;
  }
  return comma;
}

Expr ExpressionParser::lambda() {
  Nesting nesting(*this);
  nesting.deepen();
  Expr function = make(Kind::Lambda, take().at);
  separated(":", [&] { function.items.push_back({Kind::Name, peek().at, identifier()}); });
  function.items.push_back(expression());
  return function;
}

Expr ExpressionParser::expression() {
  if (at("lambda")) return lambda();
  Expr value = operation(1);
  if (!accept("if")) return value;
  Nesting nesting(*this);
  nesting.deepen();
  Expr condition = operation(1);
  expect("else");
  const Position start = value.at;
  return make(Kind::Operator, start, "if", std::move(value), std::move(condition), expression());
}

Expr ExpressionParser::expression_list() {
  Expr first = expression();
  if (!at(",")) return first;
  const Position start = first.at;
  Expr tuple = make(Kind::Tuple, start, {}, std::move(first));
  while (accept(",") && !at(Token::Kind::Newline) && !at("=") && !at("in") && !at(";")) {
    tuple.items.push_back(expression());
  }
  return tuple;
}

Expr ExpressionParser::operation(int least_precedence) {
  Nesting nesting(*this);
  nesting.deepen();
  Expr left;
  if (const int precedence = unary_precedence(peek().text)) {
    const Token& sign = take();
    left = make(Kind::Operator, sign.at, sign.text, operation(precedence));
  } else {
    left = postfix();
  }
  const int comparison = binary_precedence("<");
  size_t last_compared = 0;
  for (int precedence = 0; (precedence = binary_precedence(peek().text)) >= least_precedence;) {
    nesting.deepen();
    if (precedence == comparison && last_compared == cursor()) {
      fail_here(peek().at, "comparisons cannot be chained; join them with 'and'");
    }
    const Token& symbol = take();
    Expr right = operation(symbol.text == "**" ? precedence - 1 : precedence + 1);
    left = make(Kind::Operator, symbol.at, symbol.text, std::move(left), std::move(right));
    if (precedence == comparison) last_compared = cursor();
  }
  // A chain puts its first operand, which was parsed at this depth, at the bottom of the tree.
  if (left.kind == Kind::Operator && is_taller_than(left, kMaxNesting)) too_deep(left.at);
  return left;
}

Expr ExpressionParser::postfix() {
  Nesting nesting(*this);
  Expr value = atom();
  for (bool first = true; at("(") || at("[") || at("."); first = false) {
    if (!first) nesting.deepen();
    if (is_taller_than(value, kMaxNesting)) too_deep(value.at);
    const Position start = value.at;
    if (accept("(")) {
      value = make(Kind::Call, start, {}, std::move(value));
      separated(")", [&] { value.items.push_back(call_argument(value)); });
    } else if (accept("[")) {
      if (at("]")) expected("an index");
      value = make(Kind::Subscript, start, {}, std::move(value));
      separated("]", [&] { value.items.push_back(subscript_item()); });
    } else {
      take();
      value = make(Kind::Attribute, start, identifier(), std::move(value));
    }
  }
  return value;
}

Expr ExpressionParser::call_argument(const Expr& call) {
  const Position start = peek().at;
  if (!at(Token::Kind::Name) || !at("=", 1)) {
    if (call.items.back().kind == Kind::Keyword) {
      fail_here(start, "syntax error: a positional argument follows a keyword argument");
    }
    return expression();
  }
  const std::string name = identifier();
  take();
  return make(Kind::Keyword, start, name, expression());
}

Expr ExpressionParser::subscript_item() {
  const Position start = peek().at;
  const auto part = [&] { return at(":") || at(",") || at("]") ? Expr{} : expression(); };
  Expr first = at(":") ? Expr{} : expression();
  if (!accept(":")) return first;
  Expr slice = make(Kind::Slice, start, {}, std::move(first), part());
  slice.items.push_back(accept(":") ? part() : Expr{});
  return slice;
}

Expr ExpressionParser::dotted_name() {
  const Position start = peek().at;
  if (is_reserved_word(peek().text)) expected("an expression");
  std::string name(take().text);
  if (const auto alias = aliases_.find(name); alias != aliases_.end() && at(".")) {
    name = alias->second;
  }
  while (accept(".")) name += "." + identifier();
  return {Kind::Name, start, std::move(name)};
}

Expr ExpressionParser::parenthesized() {
  Expr tuple = make(Kind::Tuple, take().at);
  const bool comma = separated(")", [&] { tuple.items.push_back(expression()); });
  if (!comma && tuple.items.size() == 1) return std::move(tuple.items[0]);
  return tuple;
}

Expr ExpressionParser::atom() {
  const Position start = peek().at;
  if (at(Token::Kind::Name)) return dotted_name();
  if (at(Token::Kind::Integer)) return {Kind::Integer, start, without_underscores(take().text)};
  if (at(Token::Kind::Real)) return {Kind::Real, start, without_underscores(take().text)};
  if (at("...")) return make(Kind::Name, start, take().text);
  if (at("(")) return parenthesized();
  Expr value = make(Kind::String, start);
  if (at(Token::Kind::String)) {
    while (at(Token::Kind::String)) value.text += string_value(take().text);
  } else if (accept("[")) {
    value.kind = Kind::List;
    separated("]", [&] { value.items.push_back(expression()); });
  } else if (accept("{")) {
    value.kind = Kind::Dict;
    separated("}", [&] {
      value.items.push_back(expression());
      expect(":");
      value.items.push_back(expression());
    });
  } else {
    expected("an expression");
  }
  return value;
}

Expr parse_expression(std::string_view text, Position at) {
  try {
    ExpressionParser parser(text, "");
    Expr expr = parser.expression();
    if (!parser.at(Token::Kind::Newline)) parser.expected("the end");
    move_to(expr, at);
    return expr;
  } catch (const Error& error) {
    fail(error.code(), "in \"{}\": {}", text, error.message());
  }
}

}  // namespace insitu::relax
