#include "relax/tir/iterations.h"

#include <algorithm>

#include "ops/shape.h"

namespace insitu::relax {
namespace {

Index magnitude(const Index& a) { return provably_nonnegative(a) ? a : max(a, -a); }

/// Those of `axes` whose values can be told from the value of `index`.
Indices axes_told_by(const Index& index, const Indices& axes) {
  const std::optional<Affine> affine = as_affine(index, axes);
  if (!affine || affine->offset.uses_axes()) return {};
  std::vector<size_t> left;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (affine->strides[i] != 0 && axes[i].extent() != 1) left.push_back(i);
  }
  // As with the digits of a number: each stride must exceed all that the smaller ones can add.
  Indices told;
  Index reach = 0;
  while (!left.empty()) {
    const auto is_next = [&](size_t i) {
      const Index stride = magnitude(affine->strides[i]);
      return provably_less(reach, stride) && std::all_of(left.begin(), left.end(), [&](size_t j) {
               const Index other = magnitude(affine->strides[j]);
               return provably_at_most(stride, other) ||
                      (!other.is_constant() && exact_div(other, stride));
             });
    };
    const auto next = std::find_if(left.begin(), left.end(), is_next);
    if (next == left.end()) return {};
    told.push_back(axes[*next]);
    reach = reach + magnitude(affine->strides[*next]) * (axes[*next].extent() - 1);
    left.erase(next);
  }
  return told;
}

}  // namespace

bool has_axis(const Indices& axes, const Index& axis) {
  return std::find(axes.begin(), axes.end(), axis) != axes.end();
}

Indices axes_kept_apart(const Store& store, const Indices& access, const Indices& shape) {
  Indices apart;
  for (size_t d = 0; d < access.size(); ++d) {
    if (access[d] == store.write[d])
      apart = ops::joined(apart, axes_told_by(access[d], store.axes));
  }
  if (access == store.write)
    apart = ops::joined(apart, axes_told_by(linearize(access, shape), store.axes));
  return apart;
}

std::optional<Indices> writing_iteration(const Indices& axes, const Indices& write,
                                         const Indices& shape, const Indices& element) {
  Indices point(axes.size());
  size_t placed = 0;
  for (size_t d = 0; d < shape.size(); ++d) {
    const auto axis = std::find(axes.begin(), axes.end(), write[d]);
    if (axis != axes.end() && axis->extent() == shape[d] &&
        std::count(write.begin(), write.end(), *axis) == 1) {
      point[static_cast<size_t>(axis - axes.begin())] = element[d];
      ++placed;
    } else if (shape[d] != 1 || write[d] != 0) {
      placed = SIZE_MAX;
      break;
    }
  }
  if (placed == axes.size()) return point;
  const Indices extents = extents_of(axes);
  if (product(extents) != product(shape) || linearize(write, shape) != linearize(axes, extents))
    return {};
  return delinearize(linearize(element, shape), extents);
}

}  // namespace insitu::relax
