#include "tile/dot.h"

#include <algorithm>

namespace insitu::tile {

bool is_fieldwise(const Scalar& x, const Indices& reduced) {
  using enum ScalarOp;
  if (x->op == Load) return true;
  if (x->op == Cast) return is_integer(x->args[0].dtype()) && is_fieldwise(x->args[0], reduced);
  if (x->op == Or) {
    return std::ranges::all_of(x->args, [&](const Scalar& part) {
      return is_fieldwise(part, reduced) && part.dtype() == DType::U8 &&
             leading_load(part).dtype() == DType::U8;
    });
  }
  if (x->op != And && x->op != ShiftLeft && x->op != ShiftRight && x->op != Min && x->op != Max)
    return false;
  bool is_uniform = true;
  visit(x->args[1], [&](const Scalar& node) {
    Indices axes;
    for (const Index& index : node->indices) collect_axes(index, axes);
    auto is_step = [&](const Index& axis) {
      return axis != reduced.back() && std::ranges::count(reduced, axis) > 0;
    };
    is_uniform = is_uniform && !node->is_load() && std::ranges::all_of(axes, is_step);
  });
  return is_uniform && is_fieldwise(x->args[0], reduced);
}

int64_t fields_of(Dot dot) {
  if (dot == Dot::None) return 1;
  return dot == Dot::Shorts || dot == Dot::Bfloat16 ? 2 : 4;
}

bool holds(Dot dot, const ValueRange& a, const ValueRange& b) {
  auto are = [&](DType left, DType right) {
    return (a.fits(left) && b.fits(right)) || (a.fits(right) && b.fits(left));
  };
  switch (dot) {
    case Dot::Shorts:
      return are(DType::I16, DType::I16);
    case Dot::MixedBytes:
      return are(DType::U8, DType::I8);
    case Dot::SmallBytes:
      return are(DType::U8, DType::I8) && 2 * a.magnitude() * b.magnitude() <= INT16_MAX;
    case Dot::SignedBytes:
      return are(DType::I8, DType::I8);
    default:
      return false;
  }
}

bool can_multiply(Dot dot, const Scalar& sum) {
  const Scalar& term = sum->args[0];
  if (dot == Dot::None || sum->reducer != ScalarOp::Add || !term->is_product() ||
      sum->indices.empty() || sum->indices.back().extent() != fields_of(dot) ||
      sum.dtype() != (dot == Dot::Bfloat16 ? DType::F32 : DType::I32))
    return false;
  for (const Scalar& factor : term->args) {
    if (factor->op != ScalarOp::Cast) return false;
    const Scalar& narrow = factor->args[0];
    bool suits = dot == Dot::Bfloat16
                     ? narrow->op == ScalarOp::Load && narrow.dtype() == DType::BF16
                     : is_integer(narrow.dtype()) && is_fieldwise(narrow, sum->indices);
    if (!suits || size_of(leading_load(narrow).dtype()) * fields_of(dot) > 4) return false;
  }
  return dot == Dot::Bfloat16 ||
         holds(dot, *value_range(term->args[0]), *value_range(term->args[1]));
}

bool sums_in_shorts(const Scalar& sum) {
  auto products = product(extents_of(sum->indices)).as_constant();
  const std::vector<Scalar>& factors = sum->args[0]->args;
  int64_t largest = value_range(factors[0])->magnitude() * value_range(factors[1])->magnitude();
  return products && *products / 2 <= INT16_MAX / std::max<int64_t>(largest, 1);
}

Scalar leading_load(const Scalar& factor) {
  if (factor->op == ScalarOp::Load) return factor;
  return factor->op >= ScalarOp::Cast ? leading_load(factor->args[0]) : Scalar();
}

}  // namespace insitu::tile
