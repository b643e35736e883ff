#include "schedule/cuts.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "schedule/threads.h"
#include "support/arithmetic.h"

namespace insitu {
namespace {

using machine::kCacheLine;
using tile::Box;
using tile::LoopNest;
using tile::Range;

/// The share of its time that a kernel at the peak of memory gives for many waves in place of one.
/// It must outweigh what their barriers cost on many threads.
constexpr double kPriceOfOneWave = 0.2;
constexpr int64_t kMostWaves = 8;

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

int64_t product_before(const Counts& extents, size_t end) {
  return std::accumulate(extents.begin(), extents.begin() + static_cast<int>(end), int64_t{1},
                         std::multiplies<>());
}

size_t first_long(const Counts& shape) {
  return std::ranges::find_if(shape, [](int64_t extent) { return extent > 1; }) - shape.begin();
}

}  // namespace

CutModel::CutModel(const Kernel& kernel, const Piece& piece, const Target& target,
                   const Estimator& estimate, const Chunking* chunking)
    : kernel_(kernel),
      piece_(piece),
      chunking_(chunking),
      target_(target),
      estimate_(estimate),
      model_(model_of(piece, kernel.result.shape)),
      extents_(estimates(extents_of(piece.axes))),
      is_fixed_(product(extents_of(piece.axes)).is_constant()) {}

Counts CutModel::estimates(const Indices& sizes) const {
  Counts counts;
  for (const Index& size : sizes) counts.push_back(std::max<int64_t>(estimate_(size), 1));
  return counts;
}

NestModel CutModel::model_of(const Piece& piece, const Indices& shape) const {
  auto address = [&](Source source, const Indices& indices) {
    return linearize(indices, kernel_.type_of(source).shape);
  };
  return {measure_leaf(piece, linearize(piece.write, shape), address, target_, estimate_),
          std::vector(piece.axes.size(), true), target_, estimate_};
}

/// Tiles hold whole register tiles, and whole groups where a stage is read in groups.
void CutModel::find_granules() {
  const LoopNest& nest = model_.shape();
  for (size_t axis = 0; axis < extents_.size(); ++axis) {
    bool leads_columns = !nest.columns.empty() && nest.columns.front() == axis;
    bool shares_stream = model_.rows_share_stream() && among(nest.rows, axis) &&
                         piece_.axes[axis].extent().is_constant();
    spanned_.push_back(provably_at_most(piece_.axes[axis].extent(), 1) || shares_stream ||
                       among(piece_.sequential, axis) || among(nest.unrolled, axis) ||
                       (nest.has_passes && among(nest.outer, axis)) ||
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

bool CutModel::widen_granule(const Index& origin) {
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

Needs CutModel::needs_along(const Index& counter) const {
  Box tile;
  for (size_t axis = 0; axis < extents_.size(); ++axis) {
    Index extent = unknowns_[axis] * granules_[axis];
    bool whole = spanned_[axis] || extents_[axis] <= granules_[axis];
    tile.push_back(whole ? Range{0, piece_.axes[axis].extent()}
                         : Range{counters_[axis] * extent, extent});
  }
  Counts smallest(extents_.size(), 1);
  auto is_single = [&](const Index& extent) { return value_of(extent, smallest) == 1; };
  auto needs = infer_needs(kernel_, piece_, tile,
                           {chunking_ ? 0 : counter, is_single, chunking_, unknowns_});
  if (piece_.write == piece_.axes) needs.emplace(Source::result(), Need{tile});
  return needs;
}

/// What slides depends on which axis is the last to be cut.
const std::vector<CutModel::Footprint>& CutModel::footprints(size_t fastest) {
  auto [entry, fresh] = footprints_.try_emplace(kernel_.locals.empty() ? 0 : fastest);
  if (!fresh) return entry->second;
  for (const auto& [source, need] :
       CutModel::needs_along(fastest < counters_.size() ? counters_[fastest] : 0)) {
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

double CutModel::chunks() const {
  return static_cast<double>(std::max<int64_t>(estimate_(chunking_->counter.extent()), 1));
}

int64_t CutModel::value_of(const Index& size, const Counts& tile) const {
  return evaluate(size, [&](const AtomNode& atom) {
    for (size_t axis = 0; axis < unknowns_.size(); ++axis) {
      if (unknowns_[axis].as_atom() == &atom) return tile[axis];
    }
    const auto [entry, fresh] = typical_sizes_.try_emplace(atom.name);
    if (fresh) entry->second = estimate_(Index::size(atom.name));
    return entry->second;
  });
}

CutModel::Usage CutModel::usage_of(const Footprint& footprint, const Cut& cut) {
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
    usage.fetched = std::min(sharers * windows * usage.bytes, footprint.total_bytes * cut.threads);
    if (windows < cut.tiles) usage.start = usage.bytes / target_.costs.first_fetch_bandwidth;
    return usage;
  }
  // Each thread that takes or steals one of a window's tiles would stream its operands again.
  if (!footprint.model->shape().streamed.empty()) usage.visits = std::max(usage.visits, cut.tiles);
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
    extents[*slides] = std::clamp<int64_t>(value_of(footprint.need.fresh[*slides].extent, cut.tile),
                                           1, extents[*slides]);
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

int64_t CutModel::count_waves(const Cut& cut) const {
  if (!is_fixed_ || cut.tiles == 1 || cut.slowest != first_long(extents_)) return 1;
  return std::clamp<int64_t>(static_cast<int64_t>(cut.tiles) / target_.threads, 1,
                             std::min(cut.counts[cut.slowest], kMostWaves));
}

std::vector<size_t> CutModel::followed_operands() const {
  std::vector<size_t> followed;
  for (const auto& [source, need] : needs_along(0)) {
    if (source.kind != Source::Kind::Operand) continue;
    size_t slowest = first_long(estimates(kernel_.type_of(source).shape));
    if (slowest < need.window.size() &&
        need.window[slowest].origin.uses(counters_[first_long(extents_)]))
      followed.push_back(source.number);
  }
  return followed;
}

CutCost CutModel::cost(const Counts& tile, const std::vector<size_t>& order) {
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
  double scratch = 0;
  double touched = 0;
  double changed = 0;    // Bytes that are new to a tile, over all tiles.
  double refetched = 0;  // Bytes that a tile reads, and that the thread has read before.
  double steps = tiles;
  double start = 0;
  if (chunking_) steps *= chunks();
  if (chunking_ && chunking_->reductions.contains(Source::result())) {
    // The accumulator is read and written for each chunk.
    const Scalar& sum = chunking_->reductions.at(Source::result()).node;
    touched = scratch =
        static_cast<double>(product_before(extents, extents.size()) * size_of(sum.dtype()));
    work += steps * 2 * scratch / target_.costs.private_cache_bandwidth;
  }
  for (const Footprint& footprint : footprints(cut.fastest)) {
    Usage usage = usage_of(footprint, cut);
    touched += usage.bytes;
    start += usage.start;
    if (footprint.model != nullptr) {
      scratch += usage.bytes;
      work += usage.cycles;
      overhead += usage.visits * target_.costs.tile_cycles / 2;
    } else {
      // A small operand is still in the private cache when its windows come round again.
      const bool stays = footprint.total_bytes < target_.costs.usable_cache_share * cache;
      changed +=
          stays ? std::min(usage.fetched, usage.visits * usage.bytes) : usage.visits * usage.bytes;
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
  double total = (work + overhead) * scratch_price(scratch, target_);
  const int64_t waves = count_waves(cut);
  // A kernel with a budget is at the peak of memory, where waves let its result overlap.
  const double barriers = kernel_.scratch_budget ? static_cast<double>(waves) : 1;
  const double cycles = cycles_on_any_machine({total, tiles, barriers, start}, target_);
  double price = cycles;
  // The penalty has a slope, so that the search finds its way back within the budget.
  if (auto budget = static_cast<double>(kernel_.scratch_budget.value_or(0)); budget > 0) {
    if (scratch > budget) price *= 2 * scratch / budget;
    if (is_fixed_) price *= 1 + kPriceOfOneWave / barriers;
  }
  return {cycles, price, scratch, waves};
}

}  // namespace insitu
