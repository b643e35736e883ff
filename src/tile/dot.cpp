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

bool holds(Dot dot, const ValueRange& a, const ValueRange& b) {
  if (!is_integer(dot.first)) return false;
  bool fit = (a.fits(dot.first) && b.fits(dot.second)) || (b.fits(dot.first) && a.fits(dot.second));
  return fit && (dot.sum != DType::I16 || 2 * a.magnitude() * b.magnitude() <= INT16_MAX);
}

bool can_multiply(Dot dot, const Scalar& sum) {
  const Scalar& term = sum->args[0];
  const bool is_real = is_float(dot.sum);
  if (!dot || sum->reducer != ScalarOp::Add || !term->is_product() || sum->indices.empty() ||
      sum->indices.back().extent() != dot.depth || sum.dtype() != (is_real ? dot.sum : DType::I32))
    return false;
  for (const Scalar& factor : term->args) {
    if (factor->op != ScalarOp::Cast) return false;
    const Scalar& narrow = factor->args[0];
    bool suits = is_real ? narrow->op == ScalarOp::Load && narrow.dtype() == dot.first
                         : is_integer(narrow.dtype()) && is_fieldwise(narrow, sum->indices);
    if (!suits || size_of(leading_load(narrow).dtype()) > size_of(dot.first)) return false;
  }
  return is_real || holds(dot, *value_range(term->args[0]), *value_range(term->args[1]));
}

bool sums_in_shorts(const Scalar& sum) {
  auto products = product(extents_of(sum->indices)).as_constant();
  const std::vector<Scalar>& factors = sum->args[0]->args;
  int64_t largest = value_range(factors[0])->magnitude() * value_range(factors[1])->magnitude();
  return products && *products / 2 <= INT16_MAX / std::max<int64_t>(largest, 1);
}

}  // namespace insitu::tile
