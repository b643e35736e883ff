#include "schedule/growth.h"

#include <algorithm>

#include "schedule/directions.h"
#include "schedule/windows.h"
#include "support/arithmetic.h"

namespace insitu {
namespace {

/// The tiles stay up to this many times the typical extent, and others are chosen for 2^6 times it.
constexpr int64_t kNear = 2;
constexpr int64_t kFarBits = 6;
/// A size that is typically less, as a batch is, counts as this.
constexpr int64_t kLeastLength = 128;
/// An even tile takes at least so many times as long as waking a thread does.
constexpr double kWakesInTile = 4;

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

void shrink_with_growth(Tiling& tiling, const Kernel& kernel, const Piece& piece,
                        const Target& target, const Estimator& estimate) {
  const Index growing = growing_extent(kernel, piece, tiling, target, estimate);
  if (growing == 1) return;
  Indices sizes;
  collect_sizes(growing, sizes);
  // Sizes that meet in a product, such as a height and a width, share the factor.
  int64_t degree = std::ssize(sizes);
  for (const Index& axis : piece.axes)
    degree +=
        std::ranges::count_if(sizes, [&](const Index& size) { return axis.extent().uses(size); });
  const int64_t factor = int64_t{1} << 2 * kFarBits / std::max<int64_t>(degree, 2);
  if (factor == 1) return;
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
}

/// Divides a product's last symbolic axis evenly. Tiles of a fixed extent would leave a short one
/// at the end, or an odd one, and a thread would wait for the others.
void even_out(Tiling& tiling, const Kernel& kernel, const Piece& piece, const Target& target,
              const Estimator& estimate) {
  bool multiplies = false;
  for_each_body(kernel, [&](const Scalar& body) { multiplies |= sums_products(body); });
  if (!multiplies || tiling.granules.empty() || piece.axes.empty()) return;
  size_t axis = piece.axes.size() - 1;
  while (axis > 0 && piece.axes[axis].extent().is_constant()) --axis;
  // Lanes need tiles that start at a whole vector, and often run along the last axis of a stage.
  const bool is_row = axis + 1 < piece.axes.size() && tiling.granules[axis] == 1;
  if (!is_row || piece.axes[axis].extent().is_constant() || !tiling.tile[axis]) return;
  const int64_t most = tiling.tile[axis]->as_constant().value_or(0);
  if (most < 2 * kMostRows || !keeps_to_own_range(kernel, piece, axis)) return;
  Index others = 1;
  for (size_t each = 0; each < piece.axes.size(); ++each) {
    if (each != axis && tiling.tile[each])
      others = others * ceil_div(piece.axes[each].extent(), *tiling.tile[each]);
  }
  // The count of parts is a multiple of this, where the other axes leave a thread without tiles.
  const Index turn = exact_div(others, target.threads) ? 1 : max(target.threads + 1 - others, 1);
  const Index& extent = piece.axes[axis].extent();
  const Index parts = turn * max(ceil_div(extent, turn * most), 1);
  // The search made the tile a multiple of its register tiles' rows.
  int64_t granule = kMostRows;
  while (most % granule != 0) --granule;
  const auto granules = static_cast<double>(ceil_divide(estimate(others * extent), granule));
  const auto least =
      static_cast<int64_t>(std::ceil(kWakesInTile * target.costs.wake_cycles *
                                     std::max(granules, 1.0) / std::max(tiling.cycles, 1.0)));
  tiling.tile[axis] = granule * min(most / granule, max(least, ceil_div(extent, parts * granule)));
}

}  // namespace

Tiling choose_tiling_for_any_size(const Kernel& kernel, const Piece& piece, const Target& target,
                                  const Estimator& estimate) {
  Tiling tiling = choose_tiling(kernel, piece, target, estimate);
  shrink_with_growth(tiling, kernel, piece, target, estimate);
  even_out(tiling, kernel, piece, target, estimate);
  return tiling;
}

}  // namespace insitu
