#include "relax/footprint.h"

#include <algorithm>

namespace insitu::relax {
namespace {

bool ranges_are_apart(const ByteRange& a, const ByteRange& b) {
  return provably_at_most(a.end, b.begin) || provably_at_most(b.end, a.begin);
}

/// Where the bytes lie within each stretch of `period` bytes, if they never cross into the next.
std::optional<ByteRange> range_modulo(Footprint footprint, const Index& period) {
  for (Index& stride : footprint.strides) {
    if (exact_div(stride, period)) stride = 0;
  }
  const ByteRange range = range_of(footprint);
  for (const Index& shift : {Index(0), floor_div(range.begin, period) * period}) {
    if (provably_at_most(shift, range.begin) && provably_at_most(range.end - shift, period)) {
      return ByteRange{range.begin - shift, range.end - shift};
    }
  }
  return {};
}

Index magnitude(const Index& a) { return provably_nonnegative(a) ? a : max(a, -a); }

}  // namespace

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

std::optional<Footprint> footprint_at(const Index& position, int64_t width) {
  Indices axes;
  collect_axes(position, axes);
  const std::optional<Affine> affine = as_affine(position, axes);
  if (!affine) return {};
  return Footprint{affine->offset, extents_of(axes), affine->strides, width};
}

ByteRange range_of(const Footprint& footprint) {
  ByteRange range{footprint.offset, footprint.offset + footprint.width};
  for (size_t d = 0; d < footprint.extents.size(); ++d) {
    const Index& stride = footprint.strides[d];
    range.begin = range.begin + min(stride, 0) * (footprint.extents[d] - 1);
    range.end = range.end + max(stride, 0) * (footprint.extents[d] - 1);
  }
  return range;
}

bool may_share_bytes(const Footprint& a, const Footprint& b) {
  if (product(a.extents) == 0 || product(b.extents) == 0) return false;
  if (ranges_are_apart(range_of(a), range_of(b))) return false;
  for (const Footprint* side : {&a, &b}) {
    for (const Index& stride : side->strides) {
      if (stride == 0) continue;
      const std::optional<ByteRange> in_a = range_modulo(a, magnitude(stride));
      const std::optional<ByteRange> in_b = range_modulo(b, magnitude(stride));
      if (in_a && in_b && ranges_are_apart(*in_a, *in_b)) return false;
    }
  }
  return true;
}

}  // namespace insitu::relax
