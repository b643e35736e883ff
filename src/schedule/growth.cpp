#include "schedule/growth.h"

#include <algorithm>

#include "schedule/windows.h"
#include "support/arithmetic.h"

namespace insitu {
namespace {

/// The tiles stay up to this many times the typical extent, and others are chosen for 2^6 times it.
constexpr int64_t kNear = 2;
constexpr int64_t kFarBits = 6;
/// A size that is typically less, as a batch is, counts as this.
constexpr int64_t kLeastLength = 128;

/// The symbolic extent that the tiles may turn out too large for, or 1. A tile holds its stages
/// along an axis that it spans. A reduction only takes longer, which matters if threads are idle.
Index growing_extent(const Kernel& kernel, const Piece& piece, const Tiling& tiling,
                     const Target& target, const Estimator& estimate) {
  Index spanned = 1;
  int64_t tiles = 1;
  for (size_t axis = 0; axis < piece.axes.size(); ++axis) {
    const Index& extent = piece.axes[axis].extent();
    if (tiling.tile[axis]) tiles *= estimate(ceil_div(extent, *tiling.tile[axis]));
    if (!tiling.tile[axis] && !extent.is_constant() && !provably_at_most(extent, 1))
      spanned = spanned * extent;
  }
  const bool leaves_threads_idle = tiles < target.threads;
  if (!leaves_threads_idle && (kernel.locals.empty() || tiling.chunking)) return 1;
  if (spanned != 1) return spanned;
  Index depth = 1;
  for_each_body(kernel, [&](const Scalar& body) {
    for (const Index& steps : reduced_extents(body)) {
      if (!steps.is_constant()) depth = steps;
    }
  });
  return depth;
}

/// Whether each stage's window either is a tile's own range of the axis or does not move with it.
/// Windows that overlap or straddle groups need tiles of a known extent.
bool keeps_to_own_range(const Kernel& kernel, const Piece& piece, size_t axis) {
  tile::Box box;
  for (const Index& each : piece.axes) box.push_back({0, each.extent()});
  const Index counter = Index::axis(Index::own_size("#tiles"));
  box[axis] = {counter * Index::own_size("#points"), Index::own_size("#points")};
  return std::ranges::all_of(infer_needs(kernel, piece, box, {}), [&](const auto& entry) {
    return entry.first.kind != Source::Kind::Local ||
           std::ranges::all_of(entry.second.window, [&](const tile::Range& range) {
             return range == box[axis] || !range.origin.uses(counter);
           });
  });
}

}  // namespace

Tiling choose_tiling_for_any_size(const Kernel& kernel, const Piece& piece, const Target& target,
                                  const Estimator& estimate) {
  Tiling tiling = choose_tiling(kernel, piece, target, estimate);
  const Index growing = growing_extent(kernel, piece, tiling, target, estimate);
  if (growing == 1) return tiling;
  Indices sizes;
  collect_sizes(growing, sizes);
  // Sizes that meet in a product, such as a height and a width, share the factor.
  int64_t degree = std::ssize(sizes);
  for (const Index& axis : piece.axes)
    degree +=
        std::ranges::count_if(sizes, [&](const Index& size) { return axis.extent().uses(size); });
  const int64_t factor = int64_t{1} << 2 * kFarBits / std::max<int64_t>(degree, 2);
  if (factor == 1) return tiling;
  Indices larger;
  for (const Index& size : sizes)
    larger.push_back(factor * (degree <= 2 ? max(size, kLeastLength) : size));
  const Estimator far = [&](const Index& size) {
    return estimate(substitute(size, sizes, larger));
  };
  Kernel unbudgeted = kernel;
  unbudgeted.scratch_budget.reset();
  const Tiling large = choose_tiling(unbudgeted, piece, target, far);
  const int64_t threshold = kNear * std::max(estimate(growing), kLeastLength);
  for (size_t axis = 0; axis < piece.axes.size(); ++axis) {
    const Index& extent = piece.axes[axis].extent();
    if (!large.tile[axis] || !(tiling.tile[axis] || extent.is_constant())) continue;
    // A piece that is too small for a search has no granules of its own.
    const int64_t granule = (tiling.granules.empty() ? large : tiling).granules[axis];
    const int64_t most = ceil_divide(estimate(tiling.tile[axis].value_or(extent)), granule);
    const int64_t least = ceil_divide(far(*large.tile[axis]), granule);
    if (least >= most || !keeps_to_own_range(kernel, piece, axis)) continue;
    tiling.tile[axis] =
        granule * min(most, max(least, floor_div(most * threshold, max(growing, 1))));
  }
  return tiling;
}

}  // namespace insitu
