#include "schedule/tiling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "schedule/nest.h"
#include "schedule/windows.h"
#include "support/arithmetic.h"

namespace insitu {
namespace {

constexpr double kTileCycles = 200;
constexpr double kWakeCycles = 1500;
/// Above the real bandwidths, because prefetching hides part of each wait.
constexpr double kSharedCacheBytesPerCycle = 64;
constexpr double kFirstFetchBytesPerCycle = 16;
constexpr double kSmallPieceCycles = 4000;
constexpr int64_t kCacheLine = 64;

using Counts = std::vector<int64_t>;

/// An operand's or a stage's window, in terms of symbolic tile extents.
struct Footprint {
  Indices extents;
  Counts shape;
  /// For each dimension, the piece's axes that move it, each with how far one tile moves it.
  std::vector<std::vector<std::pair<size_t, Index>>> movers;
  int64_t element_bytes = 0;
  double total_bytes = 0;
  std::optional<NestModel> model;  ///< Of a stage.
};

class TileSearch {
 public:
  TileSearch(const Kernel& kernel, const Piece& piece, const Target& target,
             const Estimator& estimate)
      : kernel_(kernel),
        piece_(piece),
        target_(target),
        estimate_(estimate),
        model_(model_of(piece, kernel.result.shape)),
        extents_(estimates(extents_of(piece.axes))) {}

  Tiling run() {
    std::vector<size_t> order(piece_.axes.size());
    std::iota(order.begin(), order.end(), 0);
    bool fixed = product(extents_of(piece_.axes)).is_constant();
    if (fixed && kernel_.locals.empty() && model_.cycles(extents_) < kSmallPieceCycles) {
      return {std::vector<std::optional<Index>>(order.size()), order, model_.cycles(extents_)};
    }
    list_candidates();
    trace_footprints();
    auto [best_cost, best] = descend(order);
    std::vector<size_t> best_order = order;
    for (size_t axis = 1; axis < order.size() && model_.depth() > 0; ++axis) {
      if (candidates_[axis].size() == 1) continue;
      std::vector<size_t> moved = order;
      std::rotate(moved.begin(), moved.begin() + static_cast<int>(axis),
                  moved.begin() + static_cast<int>(axis) + 1);
      auto [cost, tile] = descend(moved);
      if (cost < best_cost * 0.99)
        std::tie(best_cost, best, best_order) = std::tie(cost, tile, moved);
    }
    return {generalize(best), best_order, best_cost};
  }

 private:
  Counts estimates(const Indices& sizes) const {
    Counts counts;
    for (const Index& size : sizes) counts.push_back(std::max<int64_t>(estimate_(size), 1));
    return counts;
  }

  NestModel model_of(const Piece& piece, const Indices& shape) const {
    auto address = [&](Source source, const Indices& indices) {
      return linearize(indices, kernel_.type_of(source).shape);
    };
    return {piece,   linearize(piece.write, shape),
            address, std::vector(piece.axes.size(), true),
            target_, estimate_};
  }

  static bool among(const std::vector<size_t>& list, size_t axis) {
    return std::find(list.begin(), list.end(), axis) != list.end();
  }

  void list_candidates() {
    const NestSchedule& nest = model_.shape();
    NestSchedule registers = model_.schedule(extents_);
    for (size_t axis = 0; axis < extents_.size(); ++axis) {
      bool leads_columns = !nest.columns.empty() && nest.columns.front() == axis;
      bool spanned = provably_at_most(piece_.axes[axis].extent(), 1) ||
                     among(piece_.sequential, axis) || among(nest.unrolled, axis) ||
                     (among(nest.columns, axis) && !leads_columns);
      int64_t granule = 1;
      if (leads_columns) granule = nest.lanes * std::max<int64_t>(registers.vectors, 2);
      // An axis that is only read in groups is cut between them.
      visit(piece_.body, [&](const Scalar& node) {
        for (const Index& index : node->indices) {
          const AtomNode* atom = index.as_atom();
          if (atom != nullptr && atom->kind == AtomKind::FloorDiv && atom->right.is_constant() &&
              atom->left == piece_.axes[axis]) {
            granule = std::lcm(granule, atom->right.constant_term());
          }
        }
      });
      int64_t count = ceil_divide(extents_[axis], granule);
      std::set<int64_t, std::greater<>> sizes = {count};
      for (int64_t parts = 2; parts < 2 * count && !spanned;
           parts += std::max<int64_t>(1, parts / 3)) {
        int64_t size = ceil_divide(count, parts);
        sizes.insert(size);
        if (among(nest.rows, axis))
          sizes.insert(std::min(count, round_up(size, registers.row_count)));
      }
      granules_.push_back(granule);
      spanned_.push_back(spanned);
      candidates_.emplace_back(sizes.begin(), sizes.end());
    }
  }

  void trace_footprints() {
    Window tile;
    Indices counters;
    for (size_t axis = 0; axis < extents_.size(); ++axis) {
      Index extent = Index::size("#" + std::to_string(axis)) * granules_[axis];
      counters.push_back(Index::axis(Index::size("#tiles")));
      tile.push_back(candidates_[axis].size() == 1 ? Range{0, piece_.axes[axis].extent()}
                                                   : Range{counters.back() * extent, extent});
    }
    auto windows = infer_windows(kernel_, piece_, tile);
    if (piece_.write == piece_.axes) windows[Source::result()] = tile;
    for (const auto& [source, window] : windows) {
      TensorType type = kernel_.type_of(source);
      Footprint footprint{.shape = estimates(type.shape),
                          .element_bytes = size_of(type.dtype),
                          .total_bytes = static_cast<double>(estimate_(type.byte_count()))};
      for (const Range& range : window) {
        footprint.extents.push_back(range.extent);
        auto& movers = footprint.movers.emplace_back();
        for (size_t axis = 0; axis < counters.size(); ++axis) {
          if (!range.origin.uses(counters[axis])) continue;
          auto affine = as_affine(range.origin, {counters[axis]});
          bool steady = affine && !affine->strides[0].uses_axes();
          movers.emplace_back(axis, steady ? affine->strides[0] : range.extent);
        }
      }
      if (source.kind == Source::Kind::Local) {
        footprint.model = model_of(piece_of(kernel_.locals[source.number]), type.shape);
      }
      footprints_.push_back(std::move(footprint));
    }
  }

  int64_t value_of(const Index& size, const Counts& tile) const {
    return evaluate(size, [&](const AtomNode& atom) {
      bool is_tile = atom.name[0] == '#' && std::isdigit(atom.name[1]) != 0;
      return is_tile ? tile[std::stoul(atom.name.substr(1))] : estimate_(Index::size(atom.name));
    });
  }

  struct Usage {
    double bytes = 0;
    double visits = 1;   ///< How often the window changes.
    double cycles = 0;   ///< Over all visits.
    double fetched = 0;  ///< The bytes that each thread touches at all, summed.
  };

  Usage usage_of(const Footprint& footprint, const Counts& tile, const Counts& counts,
                 const std::vector<size_t>& order) const {
    Counts extents;
    std::vector<bool> moved(tile.size());
    for (size_t d = 0; d < footprint.shape.size(); ++d) {
      int64_t extent = footprint.shape[d];
      for (const auto& [axis, step] : footprint.movers[d]) {
        if (counts[axis] == 1) continue;
        moved[axis] = true;
        extent = std::clamp<int64_t>(value_of(footprint.extents[d], tile), 1, footprint.shape[d]);
      }
      if (footprint.movers[d].empty()) {
        extent = std::clamp<int64_t>(value_of(footprint.extents[d], tile), 1, extent);
      }
      extents.push_back(extent);
    }
    Usage usage{.bytes = static_cast<double>(footprint.element_bytes)};
    for (size_t d = extents.size(); d-- > 0;) {
      usage.bytes *= static_cast<double>(extents[d]);
      // A short run costs whole cache lines, and starts before the prefetcher does.
      bool ends_run = extents[d] < footprint.shape[d] &&
                      std::equal(extents.begin() + static_cast<int>(d) + 1, extents.end(),
                                 footprint.shape.begin() + static_cast<int>(d) + 1);
      if (ends_run && !footprint.model) usage.bytes += 2 * kCacheLine;
    }
    double tiles = 1;
    size_t fastest = 0;
    for (size_t axis : order) {
      tiles *= static_cast<double>(counts[axis]);
      if (moved[axis]) std::tie(usage.visits, fastest) = std::tie(tiles, axis);
    }
    double threads = std::min(static_cast<double>(target_.threads), tiles);
    usage.visits = std::max(usage.visits, threads);
    if (!footprint.model) {
      // Threads divide the slowest axis that is cut, and each fetches what that does not move.
      auto slowest =
          std::find_if(order.begin(), order.end(), [&](size_t axis) { return counts[axis] > 1; });
      double windows = slowest != order.end() && !moved[*slowest] ? threads : 1;
      for (size_t axis : order) windows *= moved[axis] ? static_cast<double>(counts[axis]) : 1;
      usage.fetched = windows * std::min(usage.bytes, footprint.total_bytes * threads / windows);
      return usage;
    }

    double whole = footprint.model->cycles(extents);
    usage.cycles = usage.visits * whole;
    auto outermost = std::find_if(extents.begin(), extents.end(), [](int64_t n) { return n > 1; });
    if (outermost == extents.end() || moved.empty() || !moved[fastest]) return usage;
    for (const auto& [axis, step] : footprint.movers[outermost - extents.begin()]) {
      int64_t fresh = value_of(step, tile);
      if (axis != fastest || fresh <= 0 || fresh >= *outermost) continue;
      *outermost = fresh;
      double starts = std::max(usage.visits / static_cast<double>(counts[axis]), threads);
      usage.cycles = starts * whole + (usage.visits - starts) *
                                          (footprint.model->cycles(extents) + usage.bytes / 64);
    }
    return usage;
  }

  /// `tile` is in granules.
  double cost(const Counts& tile, const std::vector<size_t>& order) const {
    Counts extents;
    Counts counts;
    double tiles = 1;
    double filled = 1;  // The last tile of an axis may be partial.
    for (size_t axis = 0; axis < tile.size(); ++axis) {
      extents.push_back(std::min(tile[axis] * granules_[axis], extents_[axis]));
      counts.push_back(ceil_divide(extents_[axis], extents.back()));
      tiles *= static_cast<double>(counts.back());
      filled *=
          static_cast<double>(extents_[axis]) / static_cast<double>(extents[axis] * counts[axis]);
    }
    auto cache = static_cast<double>(target_.l2_bytes);
    double work = tiles * model_.cycles(extents);
    double overhead = tiles * kTileCycles;
    double scratch = 0;
    double touched = 0;
    double changed = 0;  // Bytes that are new to a tile, over all tiles.
    for (const Footprint& footprint : footprints_) {
      Usage usage = usage_of(footprint, tile, counts, order);
      touched += usage.bytes;
      if (footprint.model) {
        scratch += usage.bytes;
        work += usage.cycles;
        overhead += usage.visits * kTileCycles / 2;
      } else {
        changed += usage.visits * usage.bytes;
        overhead += usage.fetched / kFirstFetchBytesPerCycle;
      }
    }
    // What one tile keeps for the next is lost as the tile outgrows the private cache.
    double lost = std::clamp(touched / cache - 0.6, 0.0, 1.0);
    overhead += (changed * (1 - lost) + tiles * touched * lost) / kSharedCacheBytesPerCycle;
    double total =
        (work * (1 + filled) / 2 + overhead) * (1 + 0.04 * std::min(scratch / cache, 20.0));
    auto threads = static_cast<double>(target_.threads);
    if (tiles == 1 || threads == 1) return total;
    // Threads never run at quite one pace, so some share of a tile is spent waiting at the end.
    return total / tiles * (std::ceil(tiles / threads) + 0.15) + kWakeCycles;
  }

  /// Changes one axis at a time, from the largest tiles, from middling ones and from the smallest.
  std::pair<double, Counts> descend(const std::vector<size_t>& order) const {
    std::pair<double, Counts> best;
    for (size_t start : {0, 2, 3}) {
bool from_largest = start == 0;
      Counts tile;
      for (const Counts& sizes : candidates_)
        tile.push_back(sizes[(sizes.size() - 1) * start / 3]);
      double lowest = cost(tile, order);
      for (bool improved = true; improved;) {
        improved = false;
        for (size_t step = 0; step < tile.size(); ++step) {
          size_t axis = order[from_largest ? step : tile.size() - 1 - step];
          Counts trial = tile;
          for (int64_t size : candidates_[axis]) {
            trial[axis] = size;
            double cycles = size == tile[axis] ? lowest : cost(trial, order);
            if (cycles < lowest * 0.999)
              std::tie(lowest, tile, improved) = std::tuple(cycles, trial, true);
          }
        }
      }
      if (from_largest || lowest < best.first * 0.995) best = {lowest, tile};
    }
    return best;
  }

  /// Whether some stage computes all of this axis for every tile, so that cutting it saves little.
  bool is_reduced_in_stages(size_t axis) const {
    return !kernel_.locals.empty() && among(model_.shape().columns, axis);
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
      if (extent.is_constant() || spanned_[axis] || (covers && is_reduced_in_stages(axis)))
        continue;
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
  const Estimator& estimate_;
  NestModel model_;
  Counts extents_;
  Counts granules_;
  std::vector<bool> spanned_;
  std::vector<Counts> candidates_;  ///< For each axis, in granules, the largest first.
  std::vector<Footprint> footprints_;
};

}  // namespace

Tiling choose_tiling(const Kernel& kernel, const Piece& piece, const Target& target,
                     const Estimator& estimate) {
  return TileSearch(kernel, piece, target, estimate).run();
}

Piece piece_of(const Stage& stage) {
  auto border = find_border(stage);
  return {.axes = stage.axes, .write = stage.axes, .body = border ? border->inside : stage.body};
}

}  // namespace insitu
