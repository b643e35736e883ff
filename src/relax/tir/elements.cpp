#include "relax/tir/elements.h"

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "ops/formulas.h"
#include "ops/shape.h"
#include "relax/sizes.h"
#include "support/error.h"

namespace insitu::relax {
namespace {

using UnaryFormula = std::function<Scalar(const Scalar&)>;
using BinaryFormula = std::function<Scalar(const Scalar&, const Scalar&)>;

const std::map<std::string_view, UnaryFormula>& float_functions() {
  static const auto kFunctions = [] {
    using enum ScalarOp;
    std::map<std::string_view, UnaryFormula> table = {
        {"T.sigmoid", ops::sigmoid},
        {"T.rsqrt", ops::rsqrt},
        {"T.exp2", [](const Scalar& x) { return binary(Pow, ops::like(x, 2), x); }},
        {"T.exp10", [](const Scalar& x) { return binary(Pow, ops::like(x, 10), x); }}};
    for (const auto& [name, op] : {std::pair{"T.floor", Floor},
                                   {"T.ceil", Ceil},
                                   {"T.round", Round},
                                   {"T.nearbyint", Round},
                                   {"T.trunc", Trunc},
                                   {"T.sqrt", Sqrt},
                                   {"T.exp", Exp},
                                   {"T.log", Log},
                                   {"T.log1p", Log1p},
                                   {"T.log2", Log2},
                                   {"T.log10", Log10},
                                   {"T.tanh", Tanh},
                                   {"T.erf", Erf},
                                   {"T.sin", Sin},
                                   {"T.cos", Cos},
                                   {"T.tan", Tan},
                                   {"T.asin", Asin},
                                   {"T.acos", Acos},
                                   {"T.atan", Atan},
                                   {"T.sinh", Sinh},
                                   {"T.cosh", Cosh},
                                   {"T.asinh", Asinh},
                                   {"T.acosh", Acosh},
                                   {"T.atanh", Atanh}}) {
      table[name] = [op = op](const Scalar& x) { return unary(op, x); };
    }
    return table;
  }();
  return kFunctions;
}

const std::map<std::string_view, BinaryFormula>& binary_functions() {
  static const auto kFunctions = [] {
    using enum ScalarOp;
    std::map<std::string_view, BinaryFormula> table = {
        {"//", ops::floor_quotient}, {"%", ops::floor_mod}, {"T.logaddexp", ops::log_add_exp}};
    for (const auto& [name, op] : {std::pair{"+", Add},
                                   {"-", Sub},
                                   {"*", Mul},
                                   {"/", Div},
                                   {"T.truncdiv", Div},
                                   {"T.truncmod", Rem},
                                   {"T.fmod", Rem},
                                   {"T.min", Min},
                                   {"T.max", Max},
                                   {"**", Pow},
                                   {"T.atan2", Atan2},
                                   {"&", And},
                                   {"|", Or},
                                   {"^", Xor},
                                   {"<<", ShiftLeft},
                                   {">>", ShiftRight}}) {
      table[name] = [op = op](const Scalar& a, const Scalar& b) { return binary(op, a, b); };
    }
    return table;
  }();
  return kFunctions;
}

std::string_view usual_spelling(std::string_view operation) {
  static const std::map<std::string_view, std::string_view> kSpellings = {
      {"T.Add", "+"},          {"T.Sub", "-"},          {"T.Mul", "*"},
      {"T.Div", "T.truncdiv"}, {"T.div", "T.truncdiv"}, {"T.Mod", "T.truncmod"},
      {"T.FloorDiv", "//"},    {"T.floordiv", "//"},    {"T.FloorMod", "%"},
      {"T.floormod", "%"},     {"T.Min", "T.min"},      {"T.Max", "T.max"},
      {"T.pow", "**"},         {"T.power", "**"},       {"T.LT", "<"},
      {"T.LE", "<="},          {"T.GT", ">"},           {"T.GE", ">="},
      {"T.EQ", "=="},          {"T.NE", "!="},          {"T.And", "and"},
      {"T.Or", "or"},          {"T.Not", "not"},        {"T.bitwise_and", "&"},
      {"T.bitwise_or", "|"},   {"T.bitwise_xor", "^"},  {"T.bitwise_not", "~"},
      {"T.shift_left", "<<"},  {"T.shift_right", ">>"}, {"T.fabs", "T.abs"},
      {"T.likely", "+"},       {"min", "T.min"},        {"max", "T.max"}};
  const auto found = kSpellings.find(operation);
  return found == kSpellings.end() ? operation : found->second;
}

[[noreturn]] void not_for(std::string_view operation, DType dtype) {
  fail("'{}' cannot be applied to {}", operation, to_string(dtype));
}

Element negation(const Element& condition) {
  const Element truth = converted(condition, DType::Bool);
  return {.scalar = ~truth.scalar, .if_true = truth.if_false, .if_false = truth.if_true};
}

Element conjunction(const Element& a, const Element& b) {
  return {.scalar = cast(DType::Bool, a.scalar) & cast(DType::Bool, b.scalar),
          .if_true = ops::joined(a.if_true, b.if_true)};
}

Element comparison(std::string_view operation, const Element& a, const Element& b) {
  if (operation == ">") return comparison("<", b, a);
  if (operation == ">=") return comparison("<=", b, a);
  if (operation == "!=") return negation(comparison("==", a, b));
  const ScalarOp op = operation == "<"
                          ? ScalarOp::Less
                          : (operation == "<=" ? ScalarOp::LessEqual : ScalarOp::Equal);
  if (!a.index || !b.index) return {binary(op, a.scalar, b.scalar)};
  Element result{binary(op, index_value(*a.index), index_value(*b.index))};
  const Index gap = *b.index - *a.index - (op == ScalarOp::Less ? 1 : 0);
  result.if_true = op == ScalarOp::Equal ? Indices{gap, -gap} : Indices{gap};
  if (op != ScalarOp::Equal) result.if_false = {-gap - 1};
  return result;
}

Element apply_unary(std::string_view operation, const Element& a) {
  const DType dtype = a.scalar.dtype();
  if (operation == "+") return a;
  if (operation == "not") return negation(a);
  if (operation == "T.isnan") return {ops::is_nan(a.scalar)};
  if (operation == "T.isinf") return {ops::is_inf(a.scalar)};
  if (operation == "T.isfinite") return {ops::is_finite(a.scalar)};
  if (operation == "~") {
    if (is_float(dtype)) not_for(operation, dtype);
    return {~a.scalar};
  }
  if (operation == "-" || operation == "T.abs") {
    if (dtype == DType::Bool) not_for(operation, dtype);
    if (a.index)
      return index_element(operation == "-" ? -*a.index : max(*a.index, -*a.index), dtype);
    return {unary(operation == "-" ? ScalarOp::Neg : ScalarOp::Abs, a.scalar), {}, a.is_literal};
  }
  const auto found = float_functions().find(operation);
  if (found == float_functions().end())
    fail(ErrorCode::Unsupported, "{} of one argument is not supported", operation);
  if (is_float(dtype)) return {found->second(a.scalar)};
  const bool rounds = operation == "T.floor" || operation == "T.ceil" || operation == "T.round" ||
                      operation == "T.trunc" || operation == "T.nearbyint";
  return rounds ? a : Element{found->second(cast(DType::F32, a.scalar))};
}

Element apply_binary(std::string_view operation, Element a, Element b) {
  if (operation == "and") return conjunction(a, b);
  if (operation == "or") {
    return {.scalar = cast(DType::Bool, a.scalar) | cast(DType::Bool, b.scalar),
            .if_false = ops::joined(a.if_false, b.if_false)};
  }
  unify(a, b);
  const DType dtype = a.scalar.dtype();
  for (const std::string_view symbol : {"<", "<=", ">", ">=", "==", "!="}) {
    if (operation == symbol) return comparison(operation, a, b);
  }
  if (const auto index =
          a.index && b.index ? apply_to_sizes(operation, {*a.index, *b.index}) : std::nullopt) {
    Element result = index_element(*index, dtype);
    result.is_literal = a.is_literal && b.is_literal;
    return result;
  }
  const auto found = binary_functions().find(operation);
  if (found == binary_functions().end())
    fail(ErrorCode::Unsupported, "{} of two arguments is not supported", operation);
  const bool on_bits = std::string_view("&|^<>").find(operation[0]) != std::string_view::npos;
  const bool on_floats = operation == "T.atan2" || operation == "T.logaddexp";
  if ((on_bits && is_float(dtype)) || (on_floats && !is_float(dtype))) not_for(operation, dtype);
  if (dtype != DType::Bool)
    return {found->second(a.scalar, b.scalar), {}, a.is_literal && b.is_literal};
  return {cast(dtype, found->second(cast(DType::I32, a.scalar), cast(DType::I32, b.scalar)))};
}

/// Orders types as TVM promotes them.
int64_t promotion_rank(DType dtype) {
  if (dtype == DType::Bool) return 0;
  return (is_float(dtype) ? 100 : 0) + 2 * size_of(dtype) + (is_unsigned_integer(dtype) ? 1 : 0);
}

}  // namespace

Element index_element(const Index& index, DType dtype) {
  return {
      index.is_constant() ? integer(dtype, index.constant_term()) : cast(dtype, index_value(index)),
      index};
}

Element converted(const Element& element, DType dtype) {
  if (element.scalar.dtype() == dtype) {
    Element same = element;
    same.is_literal = false;
    return same;
  }
  if (element.index && (dtype == DType::I64 || dtype == DType::I32)) {
    return index_element(*element.index, dtype);
  }
  const Scalar& value = element.scalar;
  if (value->op != ScalarOp::Constant) return {cast(dtype, value)};
  if (element.index) return {integer(dtype, element.index->constant_term())};
  return {is_float(value.dtype()) ? number(dtype, decode_float(value->bits, value.dtype()))
                                  : cast(dtype, value)};
}

void unify(Element& a, Element& b) {
  const auto type = [](const Element& element) { return element.scalar.dtype(); };
  if (type(a) == type(b)) return;
  DType common = promotion_rank(type(a)) > promotion_rank(type(b)) ? type(a) : type(b);
  if (a.is_literal != b.is_literal) {
    const DType literal = type(a.is_literal ? a : b);
    const DType partner = type(a.is_literal ? b : a);
    common = is_float(literal) && !is_float(partner) ? DType::F32 : partner;
    if (partner == DType::Bool && !is_float(literal)) common = DType::I32;
  }
  a = converted(a, common);
  b = converted(b, common);
}

Element apply_to_elements(std::string_view operation, std::vector<Element> arguments) {
  operation = usual_spelling(operation);
  if (arguments.size() == 1) return apply_unary(operation, arguments[0]);
  if (arguments.size() == 2) return apply_binary(operation, arguments[0], arguments[1]);
  if (arguments.size() == 3 && operation == "T.fma") {
    return apply_binary("+", apply_binary("*", arguments[0], arguments[1]), arguments[2]);
  }
  fail(ErrorCode::Unsupported, "{} of {} arguments is not supported", operation, arguments.size());
}

bool uses_any(const Scalar& scalar, const Indices& axes) {
  bool found = false;
  visit(scalar, [&](const Scalar& node) {
    for (const Index& index : node->indices) {
      found = found || std::any_of(axes.begin(), axes.end(),
                                   [&](const Index& axis) { return index.uses(axis); });
    }
  });
  return found;
}

}  // namespace insitu::relax
