#include "schedule/tiling.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>
#include <utility>

#include "schedule/cuts.h"
#include "schedule/threads.h"
#include "schedule/windows.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace insitu {
namespace {

using tile::Box;
using tile::LoopNest;

/// A plan that costs this share of the best so far, or more, is no better. Each keeps the search
/// from leaving the simpler of two cuts for a gain that the model cannot tell from noise.
constexpr double kGainForOrder = 0.99;
constexpr double kGainForStart = 0.995;
constexpr double kGainForStep = 0.999;
/// Less work than this is not worth a second thread.
constexpr double kSmallPieceCycles = 4000;
/// A tile that would repeat its stages takes an axis of so many times the typical extent.
constexpr int64_t kCoversForRepeat = 8;
constexpr int64_t kMostStridedRows = 32;
constexpr int64_t kFewestTransposedRows = 512;

class TileSearch {
 public:
  TileSearch(const Kernel& kernel, const Piece& piece, const Target& target,
             const Estimator& estimate)
      : kernel_(kernel),
        piece_(piece),
        target_(target),
        chunking_(choose_chunking(kernel, target, estimate)),
        cuts_(kernel, piece, target, estimate, chunking_ ? &*chunking_ : nullptr) {}

  Tiling run() {
    Tiling whole = one_tile(piece_);
    const std::vector<size_t>& order = whole.order;
    if (cuts_.is_fixed() && kernel_.locals.empty() && model_.cycles(extents_) < kSmallPieceCycles) {
      whole.cycles = cycles_on_any_machine({model_.cycles(extents_)}, target_);
      return whole;
    }
    cuts_.find_granules();
    list_candidates();
    auto [best_cost, best] = descend(order);
    std::vector<size_t> best_order = order;
    for (size_t axis = 1; axis < order.size() && (model_.depth() > 0 || !kernel_.locals.empty());
         ++axis) {
      if (candidates_[axis].size() == 1) continue;
      std::vector<size_t> moved = order;
      std::rotate(moved.begin(), moved.begin() + static_cast<int>(axis),
                  moved.begin() + static_cast<int>(axis) + 1);
      auto [price, tile] = descend(moved);
      if (price < best_cost * kGainForOrder)
        std::tie(best_cost, best, best_order) = std::tie(price, tile, moved);
    }
    const CutCost cost = cuts_.cost(best, best_order);
    const std::vector<size_t> followed =
        cost.waves > 1 ? cuts_.followed_operands() : std::vector<size_t>();
    // An axis that is cut only at larger sizes must not come between tiles whose windows overlap.
    if (!kernel_.locals.empty()) {
      std::ranges::stable_partition(
          best_order, [&](size_t axis) { return best[axis] * granules_[axis] >= extents_[axis]; });
    }
    return {generalize(best), best_order, cost.cycles, cost.scratch_bytes,
            chunking_,        cost.waves, followed,    granules_};
  }

 private:
  void list_candidates() {
    const LoopNest& nest = model_.shape();
    LoopNest registers = model_.schedule(extents_);
    for (size_t axis = 0; axis < extents_.size(); ++axis) {
      int64_t granule = granules_[axis];
      bool spanned = cuts_.is_spanned(axis);
      int64_t count = ceil_divide(extents_[axis], granule);
      std::set<int64_t, std::greater<>> sizes = {count};
      for (int64_t parts = 2; parts < 2 * count && !spanned;
           parts += std::max<int64_t>(1, parts / 3)) {
        int64_t size = ceil_divide(count, parts);
        sizes.insert(size);
        if (among(nest.rows, axis))
          sizes.insert(std::min(count, round_up(size, registers.row_count)));
      }

      if (nest.transposes && model_.depth() == 0 && among(nest.rows, axis)) {
        // Long rows read their source in long runs.
        std::erase_if(sizes,
                      [&](int64_t size) { return size < std::min(count, kFewestTransposedRows); });
      } else if (model_.depth() == 0 && among(nest.rows, axis) && count > kMostStridedRows) {
        // Each of these rows keeps a cache line and a page in use.
        int64_t most = piece_.sequential.empty() ? kMostStridedRows : kMostStridedRows / 4;
        sizes = {most, most / 2};
      }
      candidates_.emplace_back(sizes.begin(), sizes.end());
    }
  }

  /// The descents meet the same cuts again and again. Only the order of the axes that are cut
  /// matters, so descents in different orders share most of theirs too.
  double remembered_cost(const Counts& tile, const std::vector<size_t>& order) {
    cut_key_.assign(reinterpret_cast<const char*>(tile.data()), tile.size() * sizeof tile[0]);
    for (size_t axis : order) {
      if (tile[axis] * granules_[axis] < extents_[axis]) cut_key_ += static_cast<char>(axis);
    }
    const auto [entry, fresh] = costs_.try_emplace(cut_key_);
    if (fresh) entry->second = cuts_.cost(tile, order).price;
    return entry->second;
  }

  /// Changes one axis at a time, from the largest tiles, from middling ones and from the smallest.
  std::pair<double, Counts> descend(const std::vector<size_t>& order) {
    std::pair<double, Counts> best;
    for (size_t start : {0, 2, 3}) {
      bool from_largest = start == 0;
      Counts tile;
      for (const Counts& sizes : candidates_) tile.push_back(sizes[(sizes.size() - 1) * start / 3]);
      double lowest = remembered_cost(tile, order);
      for (bool improved = true; improved;) {
        improved = false;
        for (size_t step = 0; step < tile.size(); ++step) {
          size_t axis = order[from_largest ? step : tile.size() - 1 - step];
          Counts trial = tile;
          for (int64_t size : candidates_[axis]) {
            trial[axis] = size;
            if (size == tile[axis]) continue;
            double cycles = remembered_cost(trial, order);
            if (cycles < std::min(lowest, lowest * kGainForStep))
              std::tie(lowest, tile, improved) = std::tuple(cycles, trial, true);
          }
        }
      }
      if (from_largest || lowest < best.first * kGainForStart) best = {lowest, tile};
    }
    return best;
  }

  /// What the stages make of a cut of a symbolic axis that a typical tile covers.
  enum class Stages : uint8_t {
    Follow,      ///< Some hold their part of the axis, so that the cut bounds their scratch.
    Repeat,      ///< None does, so each tile along the axis would only compute them again.
    ReduceWhole  ///< Each tile would reduce all of the axis again, which takes quadratic time.
  };
  Stages stages_along(size_t axis) const {
    Box tile;
    for (const Index& each : piece_.axes) tile.push_back({0, each.extent()});
    const Index counter = Index::axis(Index::own_size("#tiles"));
    tile[axis] = {counter, 1};
    Indices sizes;
    collect_sizes(piece_.axes[axis].extent(), sizes);
    auto reduces_along = [&](const Scalar& body) {
      return std::ranges::any_of(reduced_extents(body), [&](const Index& steps) {
        return std::ranges::any_of(sizes, [&](const Index& size) { return steps.uses(size); });
      });
    };
    bool follows = false;
    bool repeats_reduction = false;
    bool is_quadratic_anyway = reduces_along(piece_.body);
    for (const auto& [source, need] : infer_needs(kernel_, piece_, tile, {})) {
      if (source.kind != Source::Kind::Local) continue;
      const bool moves = moves_with(need.window, counter);
      follows = follows || moves;
      (moves ? is_quadratic_anyway : repeats_reduction) |=
          reduces_along(kernel_.locals[source.number].body);
    }
    if (repeats_reduction && !is_quadratic_anyway) return Stages::ReduceWhole;
    return follows ? Stages::Follow : Stages::Repeat;
  }

  /// Whether a stage lists an image's pixels in one dimension, and a tile reads several rows of it.
  /// However narrow the tile, its window then holds all the pixels between those rows.
  bool straddles_rows(size_t axis, const Counts& chosen) const {
    Box tile;
    for (size_t each = 0; each < chosen.size(); ++each) {
      const int64_t size = chosen[each] * granules_[each];
      tile.push_back({Index::axis(Index::own_size("#tiles")) * size, size});
    }
    Indices counter;
    collect_axes(tile[axis].origin, counter);
    Indices sizes;
    collect_sizes(piece_.axes[axis].extent(), sizes);
    return std::ranges::any_of(infer_needs(kernel_, piece_, tile, {}), [&](const auto& need) {
      return need.first.kind == Source::Kind::Local &&
             std::ranges::any_of(need.second.window, [&](const tile::Range& range) {
               return range.origin.uses(counter[0]) &&
                      std::ranges::any_of(
                          sizes, [&](const Index& size) { return range.extent.uses(size); });
             });
    });
  }

  /// Turns tiles for the typical sizes into tiles for any.
  std::vector<std::optional<Index>> generalize(const Counts& chosen) const {
    std::vector<std::optional<Index>> tile(chosen.size());
    Index room = 1;  // How many times over the later symbolic axes fit in their tiles.
    bool first_symbolic = true;
    for (size_t axis = chosen.size(); axis-- > 0;) {
      const Index& extent = piece_.axes[axis].extent();
      int64_t size = chosen[axis] * granules_[axis];
      bool covers = size >= extents_[axis];
      if (!covers) tile[axis] = size;
      if (extent.is_constant() || cuts_.is_spanned(axis)) continue;
      if (covers && !kernel_.locals.empty()) {
        const Stages stages = stages_along(axis);
        if (stages == Stages::ReduceWhole || straddles_rows(axis, chosen)) continue;
        // A last axis that is typically 1 has no lanes, and would be cut into single points.
        const bool is_last = axis + 1 == chosen.size();
        if (stages == Stages::Repeat && !chunking_ &&
            (is_last || among(model_.shape().columns, axis)))
          size = std::max(size * kCoversForRepeat, CutModel::kWidestGranule);
      }
      bool grows = first_symbolic && kernel_.locals.empty();
      if (covers && grows) {
        size *= static_cast<int64_t>(
            std::ceil(4 * kSmallPieceCycles / std::max(model_.cycles(extents_), 1.0)));
      }
      if (covers && size > 1 && among(model_.shape().rows, axis))
        size = round_up(size, model_.schedule(extents_).row_count);
      tile[axis] = room * size;
      if (grows) room = max(floor_div(size, extent), 1);
      first_symbolic = false;
    }
    return tile;
  }

  const Kernel& kernel_;
  const Piece& piece_;
  const Target& target_;
  std::optional<Chunking> chunking_;
  CutModel cuts_;
  const NestModel& model_ = cuts_.leaf();
  const Counts& extents_ = cuts_.extents();
  const Counts& granules_ = cuts_.granules();
  std::vector<Counts> candidates_;  ///< For each axis, in granules, the largest first.
  std::unordered_map<std::string, double> costs_;
  std::string cut_key_;  ///< Kept, since allocating it would take most of a lookup's time.
};

}  // namespace

Tiling one_tile(const Piece& piece) {
  Tiling tiling{.tile = std::vector<std::optional<Index>>(piece.axes.size())};
  for (size_t axis = 0; axis < piece.axes.size(); ++axis) tiling.order.push_back(axis);
  return tiling;
}

Tiling choose_tiling(const Kernel& kernel, const Piece& piece, const Target& target,
                     const Estimator& estimate) {
  // Typical sizes need not meet the model's requirements, so an extent may come out negative.
  Estimator clamped = [&](const Index& size) { return std::max<int64_t>(estimate(size), 0); };
  return TileSearch(kernel, piece, target, clamped).run();
}

}  // namespace insitu
