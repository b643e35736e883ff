#include "relax/literals.h"

#include <charconv>
#include <limits>
#include <numbers>

#include "relax/expression_parser.h"

namespace insitu::relax {
namespace {

bool is_signed_with(const Expr& expr, std::string_view sign) {
  return expr.kind == Expr::Kind::Operator && expr.items.size() == 1 && expr.text == sign;
}

uint64_t magnitude_of(const Expr& literal) {
  std::string_view digits = literal.text;
  int base = 10;
  if (digits.size() > 2 && digits[0] == '0') {
    const char letter = static_cast<char>(digits[1] | 0x20);
    if (letter == 'x') base = 16;
    if (letter == 'o') base = 8;
    if (letter == 'b') base = 2;
    if (base != 10) digits.remove_prefix(2);
  }
  uint64_t value = 0;
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, value, base);
  if (parsed.ptr != end) fail("{} is not a number", literal.text);
  if (parsed.ec != std::errc()) fail("{} does not fit in 64 bits", literal.text);
  return value;
}

std::optional<double> parse_real(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value);
  if (text.empty() || parsed.ptr != end) return {};
  if (parsed.ec != std::errc::result_out_of_range) return value;
  const bool tiny = text.find('-', 1) != std::string_view::npos;
  const double limit = tiny ? 0.0 : std::numeric_limits<double>::infinity();
  return text[0] == '-' ? -limit : limit;
}

std::optional<double> named_real(std::string_view name) {
  if (name == "True" || name == "False") return name == "True";
  const size_t dot = name.find('.');
  const std::string_view library = name.substr(0, dot);
  if (library != "np" && library != "numpy" && library != "math") return {};
  name.remove_prefix(dot + 1);
  if (name == "pi") return std::numbers::pi;
  if (name == "e") return std::numbers::e;
  return parse_real(name);
}

}  // namespace

std::optional<int64_t> wrapped_integer_literal(const Expr& expr) {
  if (expr.kind == Expr::Kind::Integer) return static_cast<int64_t>(magnitude_of(expr));
  if (!is_signed_with(expr, "-") || expr.items[0].kind != Expr::Kind::Integer) return {};
  const auto value = static_cast<int64_t>(0 - magnitude_of(expr.items[0]));
  if (value > 0) fail("-{} does not fit in 64 bits", expr.items[0].text);
  return value;
}

std::optional<int64_t> integer_literal(const Expr& expr) {
  const std::optional<int64_t> value = wrapped_integer_literal(expr);
  if (value && expr.kind == Expr::Kind::Integer && *value < 0) {
    fail("{} does not fit in an int64", expr.text);
  }
  return value;
}

std::optional<double> real_literal(const Expr& expr) {
  if (is_signed_with(expr, "+")) return real_literal(expr.items[0]);
  if (is_signed_with(expr, "-")) {
    const std::optional<double> value = real_literal(expr.items[0]);
    return value ? std::optional(-*value) : std::nullopt;
  }
  if (expr.callee() == "float" && expr.items.size() == 2) return real_literal(expr.items[1]);
  if (expr.kind == Expr::Kind::Name) return named_real(expr.text);
  if (expr.kind == Expr::Kind::String) return parse_real(expr.text);
  if (expr.kind != Expr::Kind::Real && expr.kind != Expr::Kind::Integer) return {};
  if (const std::optional<double> value = parse_real(expr.text)) return value;
  return static_cast<double>(magnitude_of(expr));
}

DType require_dtype(std::string_view name) {
  if (name == "uint1") return DType::Bool;
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype) fail("the element type \"{}\" is not supported", name);
  return *dtype;
}

std::optional<DType> dtype_constructor(std::string_view name) {
  return name.starts_with("T.") ? dtype_named(name.substr(2)) : std::nullopt;
}

DType dtype_literal(const Expr& expr, const Module& module) {
  const Expr* value = &resolve_global(expr, module);
  if (value->callee() == "R.dtype" && value->items.size() == 2) value = &value->items[1];
  if (value->kind == Expr::Kind::String) return require_dtype(value->text);
  const std::optional<DType> dtype = dtype_constructor(value->text);
  if (!dtype) fail("expected an element type, such as \"float32\"");
  return *dtype;
}

const Expr& resolve_global(const Expr& expr, const Module& module) {
  const Expr* value = &expr;
  for (int step = 0; step < kMaxNesting && value->kind == Expr::Kind::Name; ++step) {
    const Statement* global = module.global(value->text);
    if (global == nullptr || !global->value) break;
    value = &global->value;
  }
  return *value;
}

Place place_in(const Module& module, Position at) { return {module.file, at.line, at.column}; }

}  // namespace insitu::relax
