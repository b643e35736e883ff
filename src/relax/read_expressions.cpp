// Names, literals, items and Python's operators.

#include <algorithm>
#include <cmath>

#include "ops/creation.h"
#include "relax/constants.h"
#include "relax/expression_parser.h"
#include "relax/import.h"
#include "relax/literals.h"
#include "relax/reader.h"
#include "support/suggest.h"

namespace insitu::relax {
namespace {

/// Of expressions and inlined calls together.
constexpr int kMaxEvaluationDepth = 2 * kMaxNesting;
constexpr int64_t kMaxInlinedExpressions = 3'000'000;

std::string tensor_operator(const std::string& symbol, size_t operands) {
  static const std::map<std::string, std::string> kNames = {
      {"+", "add"},           {"-", "subtract"},    {"*", "multiply"},     {"/", "divide"},
      {"//", "floor_divide"}, {"%", "mod"},         {"**", "power"},       {"@", "matmul"},
      {"<", "less"},          {"<=", "less_equal"}, {">", "greater"},      {">=", "greater_equal"},
      {"==", "equal"},        {"!=", "not_equal"},  {"&", "bitwise_and"},  {"|", "bitwise_or"},
      {"^", "bitwise_xor"},   {"<<", "left_shift"}, {">>", "right_shift"}, {"~", "bitwise_not"}};
  const auto found = kNames.find(symbol);
  if (found == kNames.end()) fail("'{}' cannot be applied to a tensor", symbol);
  return symbol == "-" && operands == 1 ? "R.negative" : "R." + found->second;
}

std::optional<double> real_in(const Object& value) {
  if (const auto* real = value.as<double>()) return *real;
  const auto* size = value.as<Index>();
  if (size == nullptr || !size->is_constant()) return {};
  return static_cast<double>(size->constant_term());
}

Object apply_to_numbers(const std::string& symbol, const Objects& operands) {
  Indices sizes;
  for (const Object& operand : operands) {
    if (const auto* size = operand.as<Index>()) sizes.push_back(*size);
  }
  if (sizes.size() == operands.size()) {
    if (const auto size = apply_to_sizes(symbol, sizes)) return *size;
  }
  const std::optional<double> a = real_in(operands.front());
  const std::optional<double> b = real_in(operands.back());
  if (a && b) {
    const bool unary = operands.size() == 1;
    if (symbol == "+") return unary ? *a : *a + *b;
    if (symbol == "-") return unary ? -*a : *a - *b;
    if (symbol == "*") return *a * *b;
    if (symbol == "/") return *a / *b;
    if (symbol == "**") return std::pow(*a, *b);
  }
  fail("'{}' cannot be applied to {} and {}", symbol, describe(operands.front()),
       describe(operands.back()));
}

}  // namespace

Object Reader::evaluate(const Expr& expr) {
  const int depth = depth_;
  try {
    return located(module_, expr.at, [&] {
      if (++depth_ > kMaxEvaluationDepth) fail("calls and expressions are nested too deeply");
      if (frames_.size() > 1 && ++steps_ > kMaxInlinedExpressions) {
        fail("inlining the calls takes more than {} expressions", kMaxInlinedExpressions);
      }
      Object value = dispatch(expr);
      depth_ = depth;
      return value;
    });
  } catch (const Error&) {
    depth_ = depth;
    throw;
  }
}

Object Reader::dispatch(const Expr& expr) {
  if (const auto whole = integer_literal(expr)) return Index(*whole);
  switch (expr.kind) {
    case Expr::Kind::Name:
      return evaluate_name(expr.text);
    case Expr::Kind::Real:
      return real_literal(expr).value();
    case Expr::Kind::String:
      return expr.text;
    case Expr::Kind::Tuple:
    case Expr::Kind::List: {
      Objects items;
      for (const Expr& item : expr.items) items.push_back(evaluate(item));
      return tuple_of(std::move(items));
    }
    case Expr::Kind::Call:
      return evaluate_call(expr);
    case Expr::Kind::Subscript:
      return is_metadata_entry(expr) ? metadata_constant(expr) : evaluate_subscript(expr);
    case Expr::Kind::Attribute:
      return attribute_of(evaluate(expr.items[0]), expr.text);
    case Expr::Kind::Lambda:
      return evaluate_lambda(expr);
    case Expr::Kind::Operator:
      return evaluate_operator(expr);
    default:
      fail("this kind of expression has no meaning in a Relax function");
  }
}

bool Reader::holds_variable(std::string_view dotted) const {
  const auto found = frame().variables.find(std::string(dotted.substr(0, dotted.find('.'))));
  return found != frame().variables.end() && found->second.as<ValueId>() != nullptr;
}

Object Reader::evaluate_name(const std::string& name) {
  if (const auto found = frame().variables.find(name); found != frame().variables.end()) {
    return found->second;
  }
  if (name == "None") return {};
  if (name == "True" || name == "False") return name == "True";
  if (const auto size = frame().sizes.find(name); size != frame().sizes.end()) return size->second;
  if (const auto real = real_literal({Expr::Kind::Name, {}, name})) return *real;
  // The module is the function that is null.
  if (name == module_.name) return static_cast<const Function*>(nullptr);
  if (const size_t dot = name.rfind('.'); dot != std::string::npos) {
    if (std::count(name.begin(), name.end(), '.') > kMaxNesting) fail("this name is too long");
    const std::string base = name.substr(0, dot);
    const bool implied = base == "cls" && !frame().variables.contains(base);
    return attribute_of(evaluate_name(implied ? module_.name : base), name.substr(dot + 1));
  }
  if (const auto found = functions_.find(name); found != functions_.end()) return found->second;
  if (const Statement* global = module_.global(name)) return evaluate_global(*global);
  if (frame().left_in_dataflow.contains(name)) {
    fail("{} is local to its dataflow block; list it in R.output to use it here", name);
  }
  std::vector<std::string> known;
  for (const auto& [variable, value] : frame().shadowed) known.push_back(variable);
  fail("{} is not defined{}", name, did_you_mean(name, known));
}

Object Reader::evaluate_global(const Statement& global) {
  if (!global.value || declares_sizes(global.value)) {
    return evaluate_size(global.target, module_, size_lookup());
  }
  if (const auto found = globals_.find(&global); found != globals_.end()) return found->second;
  frames_.push_back({frame().function});
  try {
    Object value = evaluate(global.value);
    frames_.pop_back();
    return globals_[&global] = std::move(value);
  } catch (const Error&) {
    frames_.pop_back();
    throw;
  }
}

Object Reader::attribute_of(const Object& base, std::string_view attribute) {
  if (const auto* owner = base.as<const Function*>(); owner != nullptr && *owner == nullptr) {
    if (const auto found = functions_.find(attribute); found != functions_.end())
      return found->second;
    std::vector<std::string> names;
    for (const Function& function : module_.functions) names.push_back(function.name);
    fail("the module has no function {}{}", attribute, did_you_mean(attribute, names));
  }
  if (const auto* tensor = base.as<ValueId>()) {
    if (attribute == "ty" || attribute == "struct_info") return base;
    if (attribute == "shape") return shape_object(builder_.shape(*tensor));
    if (attribute == "dtype") return std::string(to_string(builder_.dtype(*tensor)));
    if (attribute == "ndim") return Index(static_cast<int64_t>(builder_.rank(*tensor)));
  }
  fail("{} has no attribute {}", describe(base), attribute);
}

Object Reader::evaluate_subscript(const Expr& expr) {
  const Object base = evaluate(expr.items[0]);
  const Objects* items = base.items();
  if (items == nullptr) fail("only a tuple or a shape has items, and this is {}", describe(base));
  const Object position = evaluate(expr.items[1]);
  const auto* index = position.as<Index>();
  if (expr.items.size() != 2 || index == nullptr || !index->is_constant()) {
    fail("an item is chosen by one constant number");
  }
  const int64_t number = index->constant_term();
  const int64_t count = std::ssize(*items);
  if (number < -count || number >= count) fail("{} has no item {}", describe(base), number);
  return (*items)[static_cast<size_t>(number < 0 ? number + count : number)];
}

Object Reader::evaluate_operator(const Expr& expr) {
  if (expr.text == "if") fail("write a conditional as an if statement, or with R.where");
  Objects operands;
  std::optional<DType> dtype;
  for (const Expr& item : expr.items) {
    operands.push_back(evaluate(item));
    trace_argument(expr, item, operands.back());
    if (const auto* tensor = operands.back().as<ValueId>()) dtype = builder_.dtype(*tensor);
  }
  if (!dtype) return apply_to_numbers(expr.text, operands);
  if (expr.text == "+" && operands.size() == 1) return operands[0];
  const std::string name = tensor_operator(expr.text, operands.size());
  set_origin(name.substr(2), expr.at);
  std::vector<GivenArgument> given;
  for (Object& operand : operands) {
    if (const auto* size = operand.as<Index>()) {
      operand = ops::full(builder_, {}, cast(*dtype, index_value(*size)));
    } else if (const auto* real = operand.as<double>()) {
      if (!is_float(*dtype)) builder_.fail("{} is not of {}", *real, to_string(*dtype));
      operand = ops::full(builder_, {}, number(*dtype, *real));
    }
    given.push_back({"", std::move(operand)});
  }
  return call_operator(expr, name, std::move(given));
}

Object Reader::evaluate_lambda(const Expr& lambda) {
  return IndexMap{[this, &lambda](const Indices& indices) {
    if (lambda.items.size() != indices.size() + 1)
      fail("the lambda must take {} indices", indices.size());
    const SizeLookup lookup = [&](const std::string& name) {
      for (size_t i = 0; i < indices.size(); ++i) {
        if (lambda.items[i].text == name) return std::optional(indices[i]);
      }
      return size_lookup()(name);
    };
    const Expr& body = lambda.items.back();
    Indices results;
    for (const Expr& item : body.is_sequence() ? std::span(body.items) : std::span(&body, 1)) {
      results.push_back(evaluate_size(item, module_, lookup));
    }
    return results;
  }};
}

Object Reader::evaluate_as(const Expr& expr, const Expr& type) {
  const bool omitted =
      is_metadata_entry(expr) && constants_.empty() && module_.global("metadata") == nullptr;
  const Expr* shape = type.argument(0, "shape");
  const Expr* dtype = type.argument(1, "dtype");
  if (!omitted || shape == nullptr || !shape->is_sequence() || dtype == nullptr)
    return evaluate(expr);
  const TensorType declared{dtype_literal(*dtype, module_), dimensions_of({.shape = shape})};
  set_origin(std::string(kOmittedConstant), expr.at);
  return builder_.add({UnknownCall{std::string(kOmittedConstant)}}, {declared})[0];
}

Object Reader::metadata_constant(const Expr& expr) {
  const std::string& key = expr.items[0].items[1].text;
  if (constants_.empty() && !metadata_.contains(key)) metadata_[key] = metadata_table(module_, key);
  const std::vector<Tensor>& table = constants_.empty() ? metadata_[key] : constants_;
  const int64_t number = integer_literal(expr.items[1]).value_or(-1);
  if (number < 0 || number >= std::ssize(table)) {
    fail("the metadata has {} constants, and this is not one of them", table.size());
  }
  set_origin("const", expr.at);
  return builder_.constant(table[static_cast<size_t>(number)]);
}

}  // namespace insitu::relax
