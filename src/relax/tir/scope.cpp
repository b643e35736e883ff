#include "relax/tir/scope.h"

#include <algorithm>
#include <limits>

#include "ops/formulas.h"
#include "ops/shape.h"
#include "relax/literals.h"

namespace insitu::relax {
namespace {

bool follows_from(const Index& nonnegative, const Indices& facts) {
  return provably_nonnegative(nonnegative) ||
         std::any_of(facts.begin(), facts.end(),
                     [&](const Index& fact) { return provably_nonnegative(nonnegative - fact); });
}

/// A value that `index` certainly takes outside [0, extent), at the first or the last iteration.
std::optional<Index> stray_value(const Index& index, const Index& extent, const Indices& axes) {
  Indices last;
  for (const Index& axis : axes) {
    if (!provably_less(0, axis.extent())) return {};
    last.push_back(axis.extent() - 1);
  }
  for (const Indices& point : {Indices(axes.size(), 0), last}) {
    Index value = substitute(index, axes, point);
    if (provably_less(value, 0) || provably_at_most(extent, value)) return value;
  }
  return {};
}

Scalar largest_finite(DType dtype) {
  const Scalar highest = identity(ScalarOp::Min, dtype);
  return is_float(dtype) ? constant_bits(dtype, highest->bits - 1) : highest;
}

}  // namespace

SizeLookup LoopScope::size_lookup() const {
  return [this](const std::string& name) {
    const auto found = variables.find(name);
    return found == variables.end() ? std::nullopt : found->second.index;
  };
}

Element LoopScope::evaluate(const Expr& expr) {
  return located(module_, expr.at, [&] { return dispatch(expr); });
}

Element LoopScope::dispatch(const Expr& expr) {
  if (const auto whole = integer_literal(expr)) return {integer(DType::I64, *whole), *whole, true};
  if (expr.is_name("True") || expr.is_name("False")) {
    return {integer(DType::Bool, expr.is_name("True") ? 1 : 0)};
  }
  if (expr.kind == Expr::Kind::Name && variables.contains(expr.text)) return variables[expr.text];
  if (const auto real = real_literal(resolve_global(expr, module_));
      real && !integer_literal(resolve_global(expr, module_))) {
    return {number(DType::F64, *real), {}, true};
  }
  switch (expr.kind) {
    case Expr::Kind::Name:
      if (buffers.contains(expr.text)) fail("the buffer {} needs indices", expr.text);
      if (module_.global(expr.text) == nullptr) fail("{} is not defined", expr.text);
      return index_element(size(expr));
    case Expr::Kind::Subscript:
      return load_element(expr);
    case Expr::Kind::Call:
      return evaluate_call(expr);
    case Expr::Kind::Operator: {
      if (expr.text == "if") return choose(expr.items[1], expr.items[0], expr.items[2]);
      std::vector<Element> operands;
      for (const Expr& item : expr.items) operands.push_back(evaluate(item));
      return apply_to_elements(expr.text, std::move(operands));
    }
    default:
      fail("this kind of expression has no meaning in a loop-level function");
  }
}

Element LoopScope::typed_constant(DType dtype, const Expr& value) {
  if (const auto whole = is_integer(dtype) ? wrapped_integer_literal(value) : std::nullopt) {
    // The extremes stand for "no bound", and would overflow as indices.
    constexpr int64_t kLargestIndex = int64_t{1} << 60;
    const bool indexes = (dtype == DType::I64 || dtype == DType::I32) && *whole < kLargestIndex &&
                         *whole > -kLargestIndex;
    return indexes ? index_element(*whole, dtype) : Element{integer(dtype, *whole)};
  }
  if (const auto real = real_literal(value)) return {number(dtype, *real)};
  return converted(evaluate(value), dtype);
}

Element LoopScope::evaluate_call(const Expr& call) {
  const std::string_view name = call.callee();
  const auto argument = [&](size_t position, std::string_view keyword = {}) -> const Expr& {
    const Expr* found = call.argument(position, keyword);
    if (found == nullptr) fail("{} needs more arguments", name);
    return *found;
  };
  const auto dtype_at = [&](size_t position) {
    return dtype_literal(argument(position, "dtype"), module_);
  };
  if (const auto dtype = dtype_constructor(name)) return typed_constant(*dtype, argument(0));
  if (name == "T.Cast") return converted(evaluate(argument(1)), dtype_at(0));
  if (name == "T.cast") return converted(evaluate(argument(0)), dtype_at(1));
  if (call.items[0].kind == Expr::Kind::Attribute && call.items[0].text == "astype") {
    return converted(evaluate(call.items[0].items[0]), dtype_at(0));
  }
  if (name == "T.Select" || name == "T.if_then_else")
    return choose(argument(0), argument(1), argument(2));
  if (name == "T.max_value") return {largest_finite(dtype_at(0))};
  if (name == "T.infinity") return {identity(ScalarOp::Min, dtype_at(0))};
  if (name == "T.min_value") {
    const DType dtype = dtype_at(0);
    return {is_float(dtype) ? -largest_finite(dtype) : identity(ScalarOp::Max, dtype)};
  }
  if (name == "T.reinterpret") {
    const Scalar value = evaluate(argument(1)).scalar;
    const DType dtype = dtype_at(0);
    if (size_of(dtype) != size_of(value.dtype()) || dtype == DType::Bool ||
        value.dtype() == DType::Bool) {
      fail("{} cannot be reinterpreted as {}", to_string(value.dtype()), to_string(dtype));
    }
    return {bitcast(dtype, value)};
  }
  if (name.starts_with("T.call_") || name.starts_with("T.tvm_") || name == "T.Ramp" ||
      name == "T.Broadcast") {
    fail(ErrorCode::Unsupported,
         "{} is not supported: insitu reads only unscheduled loops over single elements", name);
  }
  std::vector<Element> operands;
  for (size_t i = 1; i < call.items.size(); ++i) {
    const bool restates_type =
        call.items[i].kind == Expr::Kind::Keyword && call.items[i].text == "dtype";
    if (!restates_type) operands.push_back(evaluate(call.items[i]));
  }
  return apply_to_elements(name.empty() ? "this call" : name, std::move(operands));
}

Element LoopScope::choose(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  const Element truth = converted(evaluate(condition), DType::Bool);
  conditions.push_back(truth);
  Element a = evaluate(if_true);
  conditions.back() = apply_to_elements("not", {truth});
  Element b = evaluate(if_false);
  conditions.pop_back();
  unify(a, b);
  bool may_stray = !truth.if_true.empty() || !truth.if_false.empty();
  for (const Scalar& side : {a.scalar, b.scalar}) {
    visit(side, [&](const Scalar& node) { may_stray = may_stray || node->op == ScalarOp::Lookup; });
  }
  return {may_stray ? guard(truth.scalar, a.scalar, b.scalar)
                    : select(truth.scalar, a.scalar, b.scalar)};
}

std::pair<size_t, std::vector<Element>> LoopScope::access(const Expr& subscript) {
  const auto found = buffers.find(subscript.items[0].text);
  if (found == buffers.end()) fail("{} is not a buffer", subscript.items[0].text);
  std::span<const Expr> written = std::span(subscript.items).subspan(1);
  if (written.size() == 1 && written[0].kind == Expr::Kind::Tuple) written = written[0].items;
  std::vector<Element> indices;
  for (const Expr& index : written) {
    if (index.kind == Expr::Kind::Slice)
      fail(ErrorCode::Unsupported, "vector loads and stores are not supported");
    indices.push_back(evaluate(index));
    if (is_float(indices.back().scalar.dtype())) fail("an index must be an integer");
  }
  const Buffer& buffer = list_.buffers[found->second];
  if (indices.size() != buffer.type.rank()) {
    fail("{} has rank {}, but is given {} indices", buffer.name, buffer.type.rank(),
         indices.size());
  }
  return {found->second, indices};
}

bool LoopScope::stays_within(const Element& index, const Index& extent, const Indices& facts) {
  return index.index && follows_from(*index.index, facts) &&
         follows_from(extent - 1 - *index.index, facts);
}

bool LoopScope::depends_on_arguments(const Scalar& scalar) const {
  bool found = false;
  visit(scalar, [&](const Scalar& node) {
    found =
        found || (node->is_load() &&
                  list_.versions[static_cast<size_t>(node->source.number)].depends_on_arguments);
  });
  return found;
}

Scalar LoopScope::position_of(const Element& index, size_t buffer, size_t d) const {
  const Index& extent = list_.buffers[buffer].type.shape[d];
  const auto stray =
      index.index && conditions.empty() ? stray_value(*index.index, extent, axes) : std::nullopt;
  if (stray) {
    fail("index {} is outside dimension {} of {}, whose size is {}", to_string(*stray), d,
         list_.buffers[buffer].name, to_string(extent));
  }
  Scalar position = cast(DType::I64, index.scalar);
  bool from_table = false;
  visit(position, [&](const Scalar& node) { from_table = from_table || node->is_load(); });
  if (!from_table || depends_on_arguments(position)) return position;
  // TVM's slice_scatter reads past its update through a table of its own, and drops what it read.
  return ops::clip(position, index_value(0), index_value(extent - 1));
}

Element LoopScope::load_element(const Expr& subscript) {
  const auto [number, given] = access(subscript);
  const Buffer& buffer = list_.buffers[number];
  Indices facts;
  for (const Element& condition : conditions) facts = ops::joined(facts, condition.if_true);
  Indices indices;
  std::vector<LookupAxis> lookups;
  for (size_t d = 0; d < given.size(); ++d) {
    const std::optional<Index>& index = given[d].index;
    if (index && stays_within(given[d], buffer.type.shape[d], facts)) {
      indices.push_back(*index);
    } else {
      indices.push_back(Index::axis(buffer.type.shape[d]));
      lookups.push_back({indices.back(), position_of(given[d], number, d)});
    }
  }
  Scalar value = load(Source::operand(buffer.version), buffer.type.dtype, indices);
  for (const LookupAxis& looked_up : lookups) {
    value = lookup(looked_up.position, looked_up.axis.extent(),
                   [&](const Index& i) { return substitute(value, {looked_up.axis}, {i}); });
  }
  return {value};
}

}  // namespace insitu::relax
