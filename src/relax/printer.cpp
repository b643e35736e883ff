#include "relax/printer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "relax/expression_parser.h"
#include "support/error.h"

namespace insitu::relax {
namespace {

constexpr int kPostfixPrecedence = 13;

class Printer {
 public:
  std::string take() { return std::move(out_); }

  void module(const Module& module) {
    out_ +=
        "# from typing import TypeVar\n"
        "# from tvm.script import ir as I\n"
        "# from tvm.script import tirx as T\n"
        "# from tvm.script import relax as R\n\n";
    for (const Statement& global : module.globals) statement(global, 0);
    out_ += fmt::format("@I.ir_module\nclass {}:\n", module.name);
    for (const Statement& attribute : module.attributes) statement(attribute, 1);
    for (const Function& each : module.functions) {
      if (&each != module.functions.data()) out_ += '\n';
      function(each);
    }
  }

  void expression(const Expr& expr, int least_precedence = 0) {
    const std::span<const Expr> items = expr.items;
    switch (expr.kind) {
      case Expr::Kind::String:
        out_ += relax::quoted(expr.text);
        return;
      case Expr::Kind::Tuple:
        return list("(", items, items.size() == 1 ? ",)" : ")");
      case Expr::Kind::List:
        return list("[", items, "]");
      case Expr::Kind::Dict:
        return dictionary(items);
      case Expr::Kind::Call:
        expression(items[0], kPostfixPrecedence);
        return list("(", items.subspan(1), ")");
      case Expr::Kind::Subscript:
        expression(items[0], kPostfixPrecedence);
        return list("[", items.subspan(1), "]");
      case Expr::Kind::Keyword:
        out_ += expr.text + "=";
        return expression(items[0]);
      case Expr::Kind::Slice:
        return list("", items.first(items[2] ? 3 : 2), "", ":");
      case Expr::Kind::Attribute:
        expression(items[0], kPostfixPrecedence);
        out_ += "." + expr.text;
        return;
      case Expr::Kind::Lambda:
        list(least_precedence > 0 ? "(lambda " : "lambda ", items.first(items.size() - 1), ": ");
        return list("", items.last(1), least_precedence > 0 ? ")" : "");
      case Expr::Kind::Operator:
        return operation(expr, least_precedence);
      default:
        out_ += expr.text;
    }
  }

 private:
  void list(std::string_view open, std::span<const Expr> items, std::string_view close,
            std::string_view separator = ", ") {
    out_ += open;
    for (const Expr& item : items) {
      if (&item != items.data()) out_ += separator;
      expression(item);
    }
    out_ += close;
  }

  void dictionary(std::span<const Expr> items) {
    out_ += '{';
    for (size_t i = 0; i < items.size(); i += 2)
      list(i == 0 ? "" : ", ", items.subspan(i, 2), "", ": ");
    out_ += '}';
  }

  void operation(const Expr& expr, int least_precedence) {
    const bool unary = expr.items.size() == 1;
    const int precedence = unary ? unary_precedence(expr.text) : binary_precedence(expr.text);
    if (precedence < least_precedence) out_ += '(';
    if (unary) {
      out_ += expr.text == "not" ? "not " : expr.text;
      expression(expr.items[0], precedence);
    } else {
      const bool joins_left =
          expr.text != "**" && expr.text != "if" && precedence != binary_precedence("<");
      expression(expr.items[0], precedence + (joins_left ? 0 : 1));
      for (size_t i = 1; i < expr.items.size(); ++i) {
        out_ += i == 1 ? " " + expr.text + " " : " else ";
        expression(expr.items[i], precedence + 1);
      }
    }
    if (precedence < least_precedence) out_ += ')';
  }

  void optional(std::string_view before, const Expr& expr) {
    if (!expr) return;
    out_ += before;
    expression(expr);
  }

  void target(const Expr& expr) {
    if (expr.kind != Expr::Kind::Tuple || expr.items.size() < 2) return expression(expr);
    list("", expr.items, "");
  }

  void indent(size_t depth) { out_.append(4 * depth, ' '); }

  void block(const Statements& statements, size_t depth) {
    out_ += ":\n";
    for (const Statement& each : statements) statement(each, depth);
    if (!statements.empty()) return;
    indent(depth);
    out_ += "pass\n";
  }

  void statement(const Statement& line, size_t depth) {
    indent(depth);
    switch (line.kind) {
      case Statement::Kind::Assign:
        target(line.target);
        optional(": ", line.annotation);
        optional(" = ", line.value);
        break;
      case Statement::Kind::Evaluate:
        expression(line.value);
        break;
      case Statement::Kind::Return:
        out_ += "return";
        optional(" ", line.value);
        break;
      case Statement::Kind::Assert:
        out_ += "assert ";
        target(line.value);
        break;
      case Statement::Kind::If:
        optional("if ", line.value);
        block(line.body, depth + 1);
        if (line.otherwise.empty()) return;
        indent(depth);
        out_ += "else";
        return block(line.otherwise, depth + 1);
      case Statement::Kind::For:
        out_ += "for ";
        target(line.target);
        optional(" in ", line.value);
        return block(line.body, depth + 1);
      case Statement::Kind::With:
        optional("with ", line.value);
        optional(" as ", line.target);
        return block(line.body, depth + 1);
    }
    out_ += '\n';
  }

  void function(const Function& definition) {
    optional("    @", definition.decorator);
    out_ += "\n    def " + definition.name + "(";
    for (const Parameter& parameter : definition.parameters) {
      out_ += (&parameter == definition.parameters.data() ? "" : ", ") + parameter.name;
      optional(": ", parameter.annotation);
    }
    out_ += ')';
    optional(" -> ", definition.result);
    block(definition.body, 2);
  }

  std::string out_;
};

void append_rows(std::string& out, const Tensor& tensor, size_t depth, const std::byte*& next) {
  if (depth == tensor.shape.size()) {
    uint64_t bits = 0;
    std::memcpy(&bits, next, static_cast<size_t>(size_of(tensor.dtype)));
    next += size_of(tensor.dtype);
    out += element_literal(tensor.dtype, bits);
    return;
  }
  out += '[';
  for (int64_t i = 0; i < tensor.shape[depth]; ++i) {
    if (i > 0) out += ", ";
    append_rows(out, tensor, depth + 1, next);
  }
  out += ']';
}

}  // namespace

std::string to_string(const Module& module) {
  Printer printer;
  printer.module(module);
  return printer.take();
}

std::string to_string(const Expr& expr) {
  Printer printer;
  printer.expression(expr);
  return printer.take();
}

std::string quoted(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\') out += '\\';
    out += byte < 0x20 || byte == 0x7F ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return out + '"';
}

std::string element_literal(DType dtype, uint64_t bits) {
  if (dtype == DType::Bool) return bits != 0 ? "True" : "False";
  if (is_unsigned_integer(dtype)) return std::to_string(bits);
  if (is_integer(dtype)) {
    const int64_t unused = 64 - 8 * size_of(dtype);
    return std::to_string(static_cast<int64_t>(bits << unused) >> unused);
  }
  const double value = decode_float(bits, dtype);
  if (std::isnan(value)) return "float(\"nan\")";
  if (std::isinf(value)) return value < 0 ? "float(\"-inf\")" : "float(\"inf\")";
  // Nine digits tell any two narrower floats apart, also by way of a double.
  const std::string digits =
      dtype == DType::F64 ? fmt::format("{}", value) : fmt::format("{:.9g}", value);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

std::string constant_text(const Tensor& tensor) {
  const std::string dtype = relax::quoted(insitu::to_string(tensor.dtype));
  if (tensor.element_count() == 0) {
    std::string shape;
    for (const int64_t size : tensor.shape) shape += fmt::format("{}, ", size);
    return fmt::format("R.zeros(R.shape([{}]), {})", shape, dtype);
  }
  std::string out = "R.const(";
  const std::byte* next = tensor.data;
  append_rows(out, tensor, 0, next);
  return out + ", " + dtype + ")";
}

}  // namespace insitu::relax
