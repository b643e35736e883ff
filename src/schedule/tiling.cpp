#include "schedule/tiling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <unordered_map>
#include <utility>

#include "schedule/nest.h"
#include "schedule/threads.h"
#include "schedule/windows.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace insitu {
namespace {

using machine::kCacheLine;
using tile::Box;
using tile::LoopNest;
using tile::Range;

/// A plan that costs this share of the best so far, or more, is no better. Each keeps the search
/// from leaving the simpler of two cuts for a gain that the model cannot tell from noise.
constexpr double kGainForOrder = 0.99;
constexpr double kGainForStart = 0.995;
constexpr double kGainForStep = 0.999;
/// The share of its time that a kernel at the peak of memory gives for many waves in place of one.
constexpr double kPriceOfOneWave = 0.08;
/// Less work than this is not worth a second thread.
constexpr double kSmallPieceCycles = 4000;
constexpr int64_t kMostWaves = 8;
/// A tile that would repeat its stages takes an axis of so many times the typical extent.
constexpr int64_t kCoversForRepeat = 8;
constexpr int64_t kWidestGranule = 64;
constexpr int64_t kMostStridedRows = 32;
constexpr int64_t kFewestTransposedRows = 512;

using Counts = std::vector<int64_t>;

/// An operand's or a stage's window, in terms of symbolic tile extents.
struct Footprint {
  Need need;
  Counts shape;
  std::vector<std::vector<size_t>> movers;  ///< For each dimension, the piece's axes that move it.
  int64_t element_bytes = 0;
  double total_bytes = 0;
  const NestModel* model = nullptr;  ///< Of a stage.
  double chunks = 1;                 ///< How many windows each tile has.
};

/// One way to cut the piece, at the typical sizes.
struct Cut {
  const Counts& tile;  ///< In granules.
  const std::vector<size_t>& order;
  Counts counts;
  std::vector<double> filled;  ///< The last tile of an axis may be partial.
  double tiles = 1;
  double threads = 1;
  size_t slowest = 0;  ///< Among the axes with several tiles.
  size_t fastest = 0;
};

/// A factor on the time. It is partly a price on memory, and steps up where scratch leaves no room
/// in the private cache for the operands that stream through.
double scratch_price(double bytes, const Target& target) {
  constexpr double kPriceOfUnit = 0.04;
  constexpr double kMostUnits = 20;
  constexpr double kCrowdedFrom = 0.65;
  constexpr double kCrowdedUpTo = 0.85;
  constexpr double kPriceOfCrowding = 0.3;
  double share =
      std::clamp(bytes / static_cast<double>(target.l2_bytes), kCrowdedFrom, kCrowdedUpTo);
  return 1 + kPriceOfUnit * std::min(bytes / machine::memory_unit(target), kMostUnits) +
         kPriceOfCrowding * (share - kCrowdedFrom);
}

class TileSearch {
 public:
  TileSearch(const Kernel& kernel, const Piece& piece, const Target& target,
             const Estimator& estimate, std::optional<Chunking> chunking)
      : kernel_(kernel),
        piece_(piece),
        chunking_(std::move(chunking)),
        target_(target),
        estimate_(estimate),
        model_(model_of(piece, kernel.result.shape)),
        extents_(estimates(extents_of(piece.axes))),
        is_fixed_(product(extents_of(piece.axes)).is_constant()) {}

  Tiling run() {
    Tiling whole = one_tile(piece_);
    const std::vector<size_t>& order = whole.order;
    if (is_fixed_ && kernel_.locals.empty() && model_.cycles(extents_) < kSmallPieceCycles) {
      whole.cycles = cycles_on_any_machine({model_.cycles(extents_)}, target_);
      return whole;
    }
    find_granules();
    list_candidates();
    auto [best_cost, best] = descend(order);
    std::vector<size_t> best_order = order;
    for (size_t axis = 1; axis < order.size() && (model_.depth() > 0 || !kernel_.locals.empty());
         ++axis) {
      if (candidates_[axis].size() == 1) continue;
      std::vector<size_t> moved = order;
      std::rotate(moved.begin(), moved.begin() + static_cast<int>(axis),
                  moved.begin() + static_cast<int>(axis) + 1);
      auto [cost, tile] = descend(moved);
      if (cost < best_cost * kGainForOrder)
        std::tie(best_cost, best, best_order) = std::tie(cost, tile, moved);
    }
    cost(best, best_order);
    const int64_t waves = waves_;
    const std::vector<size_t> followed = followed_operands();
    // An axis that is cut only at larger sizes must not come between tiles whose windows overlap.
    if (!kernel_.locals.empty()) {
      std::ranges::stable_partition(
          best_order, [&](size_t axis) { return best[axis] * granules_[axis] >= extents_[axis]; });
    }
    return {generalize(best), best_order, best_cost, scratch_,
            chunking_,        waves,      followed,  granules_};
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
    return {measure_leaf(piece, linearize(piece.write, shape), address, target_, estimate_),
            std::vector(piece.axes.size(), true), target_, estimate_};
  }

  static bool among(const std::vector<size_t>& list, size_t axis) {
    return std::find(list.begin(), list.end(), axis) != list.end();
  }

  /// Tiles hold whole register tiles, and whole groups where a stage is read in groups.
  void find_granules() {
    const LoopNest& nest = model_.shape();
    for (size_t axis = 0; axis < extents_.size(); ++axis) {
      bool leads_columns = !nest.columns.empty() && nest.columns.front() == axis;
      bool shares_stream = model_.rows_share_stream() && among(nest.rows, axis) &&
                           piece_.axes[axis].extent().is_constant();
      spanned_.push_back(provably_at_most(piece_.axes[axis].extent(), 1) || shares_stream ||
                         among(piece_.sequential, axis) || among(nest.unrolled, axis) ||
                         (among(nest.columns, axis) && !leads_columns));
      granules_.push_back(
          leads_columns ? nest.lanes * std::max<int64_t>(model_.schedule(extents_).vectors, 2) : 1);
      counters_.push_back(Index::axis(Index::own_size("#tiles")));
      unknowns_.push_back(Index::own_size(fmt::format("#granules{}", axis)));
    }
    for (bool widened = !kernel_.locals.empty(); widened;) {
      widened = false;
      for (const auto& [source, need] : needs_along(0)) {
        for (const Range& range : need.window) {
          widened = widened || (source.kind == Source::Kind::Local && widen_granule(range.origin));
        }
      }
    }
  }

  bool widen_granule(const Index& origin) {
    for (const Term& term : origin.terms()) {
      const AtomNode& atom = *term.atoms.back();
      if (atom.kind != AtomKind::FloorDiv || !atom.right.is_constant() ||
          atom.left.terms().size() != 1)
        continue;
      int64_t divisor = atom.right.constant_term();
      int64_t factor = divisor / std::gcd(divisor, atom.left.terms()[0].coefficient);
      for (size_t axis = 0; axis < counters_.size(); ++axis) {
        if (!atom.left.uses(counters_[axis]) || factor == 1 ||
            granules_[axis] * factor > kWidestGranule)
          continue;
        granules_[axis] *= factor;
        return true;
      }
    }
    return false;
  }

  void list_candidates() {
    const LoopNest& nest = model_.shape();
    LoopNest registers = model_.schedule(extents_);
    for (size_t axis = 0; axis < extents_.size(); ++axis) {
      int64_t granule = granules_[axis];
      bool spanned = spanned_[axis];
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

  Needs needs_along(const Index& counter) const {
    Box tile;
    for (size_t axis = 0; axis < extents_.size(); ++axis) {
      Index extent = unknowns_[axis] * granules_[axis];
      bool whole = spanned_[axis] || extents_[axis] <= granules_[axis];
      tile.push_back(whole ? Range{0, piece_.axes[axis].extent()}
                           : Range{counters_[axis] * extent, extent});
    }
    Counts smallest(extents_.size(), 1);
    auto is_single = [&](const Index& extent) { return value_of(extent, smallest) == 1; };
    auto needs =
        infer_needs(kernel_, piece_, tile,
                    {chunking_ ? 0 : counter, is_single, chunking_ ? &*chunking_ : nullptr});
    if (piece_.write == piece_.axes) needs.emplace(Source::result(), Need{tile});
    return needs;
  }

  /// What slides depends on which axis is the last to be cut.
  const std::vector<Footprint>& footprints(size_t fastest) {
    auto [entry, fresh] = footprints_.try_emplace(kernel_.locals.empty() ? 0 : fastest);
    if (!fresh) return entry->second;
    for (const auto& [source, need] :
         needs_along(fastest < counters_.size() ? counters_[fastest] : 0)) {
      TensorType type = kernel_.type_of(source);
      Footprint footprint{.need = need,
                          .shape = estimates(type.shape),
                          .element_bytes = size_of(type.dtype),
                          .total_bytes = static_cast<double>(estimate_(type.byte_count()))};
      for (const Range& range : need.window) {
        auto& movers = footprint.movers.emplace_back();
        for (size_t axis = 0; axis < counters_.size(); ++axis) {
          if (range.origin.uses(counters_[axis])) movers.push_back(axis);
        }
      }
      if (chunking_ && moves_with(need.window, chunking_->counter)) footprint.chunks = chunks();
      if (source.kind == Source::Kind::Local) {
        if (!stage_models_.contains(source))
          stage_models_.emplace(source,
                                model_of(piece_of(kernel_.locals[source.number]), type.shape));
        footprint.model = &stage_models_.at(source);
      }
      entry->second.push_back(std::move(footprint));
    }
    return entry->second;
  }

  double chunks() const {
    return static_cast<double>(std::max<int64_t>(estimate_(chunking_->counter.extent()), 1));
  }

  int64_t value_of(const Index& size, const Counts& tile) const {
    return evaluate(size, [&](const AtomNode& atom) {
      for (size_t axis = 0; axis < unknowns_.size(); ++axis) {
        if (unknowns_[axis].as_atom() == &atom) return tile[axis];
      }
      const auto [entry, fresh] = typical_sizes_.try_emplace(atom.name);
      if (fresh) entry->second = estimate_(Index::size(atom.name));
      return entry->second;
    });
  }

  struct Usage {
    double bytes = 0;
    double visits = 1;   ///< How often the window changes.
    double cycles = 0;   ///< Over all visits.
    double fetched = 0;  ///< The bytes that each thread touches at all, summed.
    double start = 0;    ///< See DividedWork::start_cycles.
  };

  Usage usage_of(const Footprint& footprint, const Cut& cut) {
    Counts& extents = window_extents_;
    std::vector<uint8_t>& moved = moved_axes_;
    extents.clear();
    moved.assign(cut.tile.size(), 0);
    for (size_t d = 0; d < footprint.shape.size(); ++d) {
      for (size_t axis : footprint.movers[d]) moved[axis] = cut.counts[axis] > 1;
      extents.push_back(std::clamp<int64_t>(value_of(footprint.need.window[d].extent, cut.tile), 1,
                                            footprint.shape[d]));
    }
    Usage usage{.bytes = static_cast<double>(footprint.element_bytes)};
    bool contiguous = footprint.model == nullptr;
    for (size_t d = extents.size(); d-- > 0;) {
      usage.bytes *= static_cast<double>(extents[d]);
      // A short run costs whole cache lines, and starts before the prefetcher does.
      if (extents[d] < footprint.shape[d] && std::exchange(contiguous, false))
        usage.bytes += 2 * kCacheLine;
    }
    double tiles = 1;
    double windows = 1;
    double filled = 1;
    for (size_t axis : cut.order) {
      tiles *= static_cast<double>(cut.counts[axis]);
      if (!moved[axis]) continue;
      usage.visits = tiles;
      windows *= static_cast<double>(cut.counts[axis]);
      filled *= cut.filled[axis];
    }
    usage.visits = std::max(usage.visits, cut.threads);
    if (chunking_ && moves_with(footprint.need.window, chunking_->counter)) {
      usage.visits = cut.tiles * footprint.chunks;
      windows *= footprint.chunks;
    }
    if (footprint.model == nullptr) {
      // Threads divide the slowest axis that is cut, and each fetches what that does not move.
      double sharers = cut.tiles > 1 && !moved[cut.slowest] ? cut.threads : 1;
      usage.fetched =
          std::min(sharers * windows * usage.bytes, footprint.total_bytes * cut.threads);
      if (windows < cut.tiles) usage.start = usage.bytes / target_.costs.first_fetch_bandwidth;
      return usage;
    }
    // Each thread that takes or steals one of a window's tiles would stream its operands again.
    if (!footprint.model->shape().streamed.empty())
      usage.visits = std::max(usage.visits, cut.tiles);
    double visits = usage.visits * (1 + filled) / 2;
    double first_visits = usage.visits < cut.tiles ? 1 : 0;
    if (footprint.need.lead > 0 && moved[cut.fastest]) {
      // The lead was found for the smallest tiles, and a thread starts over when it steals tiles.
      double starts =
          cut.tiles / static_cast<double>(cut.counts[cut.fastest]) + 2 * (cut.threads - 1);
      first_visits = std::ceil(static_cast<double>(footprint.need.lead) /
                               static_cast<double>(cut.tile[cut.fastest]));
      visits += starts * first_visits;
    }
    auto slides = footprint.need.slides;
    if (slides && product_before(extents, *slides) == 1) {
      extents[*slides] = std::clamp<int64_t>(
          value_of(footprint.need.fresh[*slides].extent, cut.tile), 1, extents[*slides]);
      usage.cycles = visits * usage.bytes / target_.costs.shared_cache_bandwidth;
    }
    // Columns that are clipped at zero start at an unknown place in their panel, and are gathered.
    const LoopNest& nest = footprint.model->shape();
    if (nest.panel > 0 && !nest.columns.empty() && nest.columns[0] < extents.size() &&
        extents[nest.columns[0]] < footprint.shape[nest.columns[0]] &&
        footprint.need.window[nest.columns[0]].origin.constant_term() < 0)
      visits *= kGatherSlotsWithDivision;
    usage.cycles += visits * footprint.model->cycles(extents);
    usage.start = first_visits * usage.cycles / visits;
    return usage;
  }

  static int64_t product_before(const Counts& extents, size_t end) {
    return std::accumulate(extents.begin(), extents.begin() + static_cast<int>(end), int64_t{1},
                           std::multiplies<>());
  }

  static size_t first_long(const Counts& shape) {
    return std::ranges::find_if(shape, [](int64_t extent) { return extent > 1; }) - shape.begin();
  }

  int64_t count_waves(const Cut& cut) const {
    if (!is_fixed_ || cut.tiles == 1 || cut.slowest != first_long(extents_)) return 1;
    return std::clamp<int64_t>(static_cast<int64_t>(cut.tiles) / target_.threads, 1,
                               std::min(cut.counts[cut.slowest], kMostWaves));
  }

  std::vector<size_t> followed_operands() const {
    std::vector<size_t> followed;
    if (waves_ == 1) return followed;
    for (const auto& [source, need] : needs_along(0)) {
      if (source.kind != Source::Kind::Operand) continue;
      size_t slowest = first_long(estimates(kernel_.type_of(source).shape));
      if (slowest < need.window.size() &&
          need.window[slowest].origin.uses(counters_[first_long(extents_)]))
        followed.push_back(source.number);
    }
    return followed;
  }

  double cost(const Counts& tile, const std::vector<size_t>& order) {
    Cut cut{tile, order};
    Counts extents;
    extents.reserve(tile.size());
    cut.counts.reserve(tile.size());
    cut.filled.reserve(tile.size());
    double filled = 1;
    for (size_t axis = 0; axis < tile.size(); ++axis) {
      extents.push_back(std::min(tile[axis] * granules_[axis], extents_[axis]));
      cut.counts.push_back(ceil_divide(extents_[axis], extents.back()));
      cut.filled.push_back(static_cast<double>(extents_[axis]) /
                           static_cast<double>(extents[axis] * cut.counts[axis]));
      filled *= cut.filled.back();
    }
    cut.fastest = tile.size();
    for (size_t axis : order) {
      if (cut.counts[axis] == 1) continue;
      if (cut.tiles == 1) cut.slowest = axis;
      cut.fastest = axis;
      cut.tiles *= static_cast<double>(cut.counts[axis]);
    }
    double tiles = cut.tiles;
    cut.threads = std::min(static_cast<double>(target_.threads), tiles);
    auto cache = static_cast<double>(target_.l2_bytes);
    double work = tiles * model_.cycles(extents) * (1 + filled) / 2;
    double overhead = tiles * target_.costs.tile_cycles;
    scratch_ = 0;
    double touched = 0;
    double changed = 0;    // Bytes that are new to a tile, over all tiles.
    double refetched = 0;  // Bytes that a tile reads, and that the thread has read before.
    double steps = tiles;
    double start = 0;
    if (chunking_) {
      // The accumulator is read and written for each chunk.
      const Scalar& sum = chunking_->reductions.at(Source::result()).node;
      touched = scratch_ =
          static_cast<double>(product_before(extents, extents.size()) * size_of(sum.dtype()));
      steps *= chunks();
      work += steps * 2 * scratch_ / target_.costs.private_cache_bandwidth;
    }
    for (const Footprint& footprint : footprints(cut.fastest)) {
      Usage usage = usage_of(footprint, cut);
      touched += usage.bytes;
      start += usage.start;
      if (footprint.model != nullptr) {
        scratch_ += usage.bytes;
        work += usage.cycles;
        overhead += usage.visits * target_.costs.tile_cycles / 2;
      } else {
        changed += usage.visits * usage.bytes;
        refetched += std::max(tiles * footprint.chunks * usage.bytes - usage.fetched, 0.0);
        overhead += usage.fetched / target_.costs.first_fetch_bandwidth;
      }
    }
    // What one tile keeps for the next is lost as the tile outgrows the private cache.
    double lost = std::clamp(touched / cache - target_.costs.usable_cache_share, 0.0, 1.0);
    overhead +=
        (changed * (1 - lost) + steps * touched * lost) / target_.costs.shared_cache_bandwidth;
    // Arithmetic hides only so many fetches. A tile that reads large weights for few rows waits.
    const bool fits_shared_cache = touched < static_cast<double>(target_.shared_cache_bytes) / 2;
    const double limit =
        fits_shared_cache ? target_.costs.shared_cache_limit : target_.costs.memory_limit;
    overhead += std::max(refetched * lost / limit - target_.costs.hidden_fetch_share * work, 0.0);
    double total = (work + overhead) * scratch_price(scratch_, target_);
    // The penalty has a slope, so that the search finds its way back within the budget.
    if (auto budget = static_cast<double>(kernel_.scratch_budget.value_or(0));
        budget > 0 && scratch_ > budget) {
      total *= 2 * scratch_ / budget;
    }
    // A kernel with a budget is at the peak of memory, where waves let its result overlap.
    waves_ = count_waves(cut);
    const double waves = kernel_.scratch_budget ? static_cast<double>(waves_) : 1;
    if (kernel_.scratch_budget && is_fixed_) total *= 1 + kPriceOfOneWave / waves;
    return cycles_on_any_machine({total, tiles, waves, start}, target_);
  }

  /// The descents meet the same cuts again and again. Only the order of the axes that are cut
  /// matters, so descents in different orders share most of theirs too.
  double remembered_cost(const Counts& tile, const std::vector<size_t>& order) {
    cut_key_.assign(reinterpret_cast<const char*>(tile.data()), tile.size() * sizeof tile[0]);
    for (size_t axis : order) {
      if (tile[axis] * granules_[axis] < extents_[axis]) cut_key_ += static_cast<char>(axis);
    }
    const auto [entry, fresh] = costs_.try_emplace(cut_key_);
    if (fresh) entry->second = cost(tile, order);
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
    tile[axis] = {counters_[axis], 1};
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
      const bool moves = moves_with(need.window, counters_[axis]);
      follows = follows || moves;
      (moves ? is_quadratic_anyway : repeats_reduction) |=
          reduces_along(kernel_.locals[source.number].body);
    }
    if (repeats_reduction && !is_quadratic_anyway) return Stages::ReduceWhole;
    return follows ? Stages::Follow : Stages::Repeat;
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
      if (extent.is_constant() || spanned_[axis]) continue;
      if (covers && !kernel_.locals.empty()) {
        const Stages stages = stages_along(axis);
        if (stages == Stages::ReduceWhole) continue;
        // A last axis that is typically 1 has no lanes, and would be cut into single points.
        const bool is_last = axis + 1 == chosen.size();
        if (stages == Stages::Repeat && !chunking_ &&
            (is_last || among(model_.shape().columns, axis)))
          size = std::max(size * kCoversForRepeat, kWidestGranule);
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
  std::optional<Chunking> chunking_;
  const Target& target_;
  const Estimator& estimate_;
  NestModel model_;
  Counts extents_;
  bool is_fixed_;
  Counts granules_;
  std::vector<bool> spanned_;
  std::vector<Counts> candidates_;  ///< For each axis, in granules, the largest first.
  Indices counters_;
  Indices unknowns_;    ///< For each axis, a size that stands for the granules in a tile.
  double scratch_ = 0;  ///< Of the cut that was costed last.
  int64_t waves_ = 1;   ///< Likewise.
  std::map<Source, NestModel> stage_models_;
  std::map<size_t, std::vector<Footprint>> footprints_;
  std::unordered_map<std::string, double> costs_;
  mutable std::map<std::string, int64_t> typical_sizes_;
  // Costing a cut would otherwise spend most of its time on allocating these.
  std::string cut_key_;
  Counts window_extents_;
  std::vector<uint8_t> moved_axes_;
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
  return TileSearch(kernel, piece, target, clamped, choose_chunking(kernel, target, clamped)).run();
}

}  // namespace insitu
