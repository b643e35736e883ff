#include "schedule/nest.h"

#include <algorithm>
#include <cmath>

#include "support/arithmetic.h"

namespace insitu {
namespace {

using tile::LastRows;

/// So many sums hide the latency of a product, and more would only read more panels at once.
constexpr int64_t kVectorsForStream = 4;
/// The factor on a register tile whose rows do not divide evenly, and so are addressed one by one.
constexpr double kUnevenRows = 1.01;
/// The factor on a leaf with two register tiles, which takes twice as long to compile.
constexpr double kPriceOfSecondTile = 1.035;
/// The factor on the latency of a product, so that a tile with only just enough sums loses a tie.
constexpr double kLatencyMargin = 1.15;
/// A term of more operations than this hides its own latency, so one sum at a time will do.
constexpr double kMostOperationsToInterleave = 32;
/// The epilogue of a sum this deep is not worth unrolling.
constexpr double kMostUnrolledDepth = 512;

int64_t product_at(const std::vector<int64_t>& extents, const std::vector<size_t>& positions) {
  int64_t count = 1;
  for (size_t position : positions) count *= extents[position];
  return count;
}

}  // namespace

NestModel::NestModel(LeafWork work, const std::vector<bool>& spanned, const Target& target,
                     const Estimator& estimate)
    : target_(target),
      work_(std::move(work)),
      directions_(choose_directions(work_, spanned, target, estimate)) {
  for (size_t i = 0; i < work_.accesses.size(); ++i) {
    const LeafAccess& access = work_.accesses[i];
    has_large_operand_ |= access.reduced && access.operand &&
                          directions_.patterns[i].follows_lanes &&
                          LeafWork::reach(access, estimate) > target.l2_bytes / 8;
  }
}

int64_t NestModel::unrolled_points() const {
  int64_t count = 1;
  for (size_t axis : shape().unrolled) count *= work_.piece.axes[axis].extent().constant_term();
  return count;
}

std::vector<NestModel::RegisterTile> NestModel::list_tiles(int64_t rows, int64_t columns) const {
  const tile::LoopNest& nest = shape();
  if (nest.reduced_columns > 0 && work_.inner_operations > kMostOperationsToInterleave) return {{}};
  std::vector<RegisterTile> tiles;
  if (work_.mixes_weights()) {
    const int64_t most = std::min(rows, machine::rows_beside_formula(unrolled_points(), target_));
    for (int64_t count = 1; count <= most; ++count) tiles.push_back({count, 1, LastRows::Single});
    return tiles;
  }
  bool in_threes = ceil_divide(columns, nest.lanes) == 3 || nest.panel == 3 * nest.lanes;
  for (int64_t vectors : {1, 2, 3, 4, 6, 8}) {
    if (vectors == 6 && rows > 1) continue;
    // A stencil keeps its weights in registers from one row to the next, unless they crowd out the
    // sums.
    if (directions_.taps && vectors > 1 &&
        work_.depth * static_cast<double>(vectors) + kMostRows >
            static_cast<double>(target_.vector_registers))
      break;
    int64_t block = vectors * nest.lanes;
    bool fits = nest.columns.empty() ? work_.depth >= static_cast<double>(block) : columns >= block;
    bool straddles = (vectors % 3 == 0) != in_threes;
    if (!nest.streamed.empty() && nest.panel >= kVectorsForStream * nest.lanes &&
        block > nest.panel)
      break;
    // With no reduction, only a transposition gains by two vectors, which fill a cache line.
    bool is_simple = (work_.depth == 0 && (nest.rows.empty() || vectors > 2)) || nest.lanes == 1 ||
                     !nest.unrolled.empty() || (vectors > 2 && work_.inner_operations > 8);
    if (vectors > 1 && (!fits || straddles || is_simple)) continue;
    for (int64_t count = 1; count <= std::min(rows, work_.depth == 0 ? 1 : kMostRows); ++count) {
      int64_t spare = directions_.taps ? 4 : count == 1 ? 2 : vectors + 1;
      if (nest.dot.rows > 1) spare = vectors * nest.dot.rows + ceil_divide(count, nest.dot.rows);
      if (adds_apart()) ++spare;  // Each product passes through a register.
      int64_t sums = (round_up(count, nest.dot.rows) + (work_.has_blocks() ? count : 0)) * vectors;
      if (sums + spare > target_.vector_registers) break;
      tiles.push_back({count, vectors, directions_.taps ? LastRows::Single : LastRows::Repeated});
      if (work_.product && !directions_.taps && !nest.columns.empty() && count > 2 &&
          rows % count != 0 && nest.dot.rows == 1)
        tiles.push_back({count, vectors, LastRows::Shorter});
    }
  }
  return tiles;
}

double NestModel::tile_cycles(int64_t rows, int64_t vectors) const {
  const tile::LoopNest& nest = shape();
  const Costs& costs = target_.costs;
  auto points = static_cast<double>(rows * vectors);
  if (work_.mixes_weights()) {
    // The unrolled points share the formula, and each has its own multiply-add.
    const double sums = points * static_cast<double>(unrolled_points());
    return work_.depth * (sums + work_.inner_operations) / costs.vector_ports + sums +
           costs.loop_exit_cycles;
  }
  double inner_loads = 0;
  double outer_loads = 0;
  double operations =
      static_cast<double>(round_up(rows, nest.dot.rows) * vectors) * work_.inner_operations;
  for (size_t i = 0; i < work_.accesses.size(); ++i) {
    const LeafAccess& access = work_.accesses[i];
    const auto& [follows_rows, follows_lanes, slots] = directions_.patterns[i];
    auto count = static_cast<double>((follows_rows ? rows : 1) * (follows_lanes ? vectors : 1));
    if (const auto& taps = directions_.taps; taps && access.reduced && follows_rows)
      count = static_cast<double>((rows + *taps - 1) * vectors) / static_cast<double>(*taps);
    // The words of a matrix instruction are wider than a lane.
    if (follows_lanes && access.reduced && access.share == 1) count *= nest.dot.rows;
    (access.reduced ? inner_loads : outer_loads) += count * slots * access.share;
    operations += count * access.operations;
  }
  const double latency = kLatencyMargin * costs.product_latency;
  double step =
      std::max({operations / costs.vector_ports, inner_loads / costs.load_ports,
                work_.has_blocks() ? 0 : latency}) +
      (adds_apart() ? costs.cycles_beside_load_in_pairs : costs.cycles_beside_load) * inner_loads;
  double finish = (points * work_.outer_operations + outer_loads) / costs.vector_ports + 1;
  if (work_.depth == 0) return nest.rows.empty() || nest.transposes ? finish : finish + latency;
  if (nest.reduced_columns == 0) return work_.depth * step + finish + costs.loop_exit_cycles;
  double steps = std::ceil(work_.depth / static_cast<double>(nest.lanes * vectors));
  return steps * step + points + static_cast<double>(rows) * (6 + work_.outer_operations) +
         costs.loop_exit_cycles;
}

double NestModel::cover_cycles(const RegisterTile& tile, int64_t rows, int64_t columns) const {
  auto across = [&](int64_t height) {
    if (shape().columns.empty()) return tile_cycles(height, tile.vectors);
    int64_t block = tile.vectors * shape().lanes;
    int64_t blocks = columns / block;
    int64_t rest = ceil_divide(columns % block, shape().lanes);
    return tile_cycles(height, tile.vectors) * static_cast<double>(blocks) +
           (rest == 0 ? 0 : tile_cycles(height, 1) * static_cast<double>(rest));
  };
  const double each = across(tile.rows);
  const int64_t whole = rows / tile.rows;
  const int64_t rest = rows % tile.rows;
  const double cycles = each * static_cast<double>(whole);
  if (rest == 0) return cycles;
  if (tile.last_rows == LastRows::Single) return cycles + across(1) * static_cast<double>(rest);
  if (tile.last_rows == LastRows::Repeated) return (cycles + each) * kUnevenRows;
  const auto shorter = static_cast<double>(std::min(tile.rows - rest, whole + 1));
  return (cycles + each + shorter * (across(tile.rows - 1) - each)) * kPriceOfSecondTile;
}

const NestModel::RegisterTile& NestModel::best_tile(const std::vector<int64_t>& extents) const {
  const int64_t rows = product_at(extents, shape().rows);
  const int64_t columns = product_at(extents, shape().columns);
  auto [entry, fresh] = best_tiles_.try_emplace({rows, columns});
  RegisterTile& best = entry->second;
  std::vector<RegisterTile> tiles = fresh ? list_tiles(rows, columns) : std::vector<RegisterTile>();
  if (tiles.empty()) return best;
  for (RegisterTile& tile : tiles) tile.cycles = cover_cycles(tile, rows, columns);
  best = std::ranges::min(tiles, {}, &RegisterTile::cycles);
  // The first rows to use a panel wait for it to reach the nearest cache.
  best.cycles += work_.depth * static_cast<double>(columns * directions_.shared_bytes) /
                 target_.costs.private_cache_bandwidth;
  return best;
}

double NestModel::cycles(const std::vector<int64_t>& extents) const {
  // Unrolled points share most of their formulas.
  return best_tile(extents).cycles * static_cast<double>(product_at(extents, shape().outer)) *
         (shape().unrolled.empty() || work_.mixes_weights() ? 1 : 3);
}

tile::LoopNest NestModel::schedule(const std::vector<int64_t>& extents) const {
  tile::LoopNest nest = shape();
  const RegisterTile& tile = best_tile(extents);
  const int64_t columns = product_at(extents, nest.columns);
  const bool reduces = work_.depth > 0;
  nest.row_count = nest.transposes ? nest.lanes : tile.rows;
  nest.vectors = nest.transposes && reduces ? 1 : tile.vectors;
  nest.last_rows = nest.transposes ? LastRows::Single : tile.last_rows;
  // A long formula is a chain of waits, so two vectors go through it side by side.
  if (!reduces && nest.unrolled.empty() && !nest.transposes && work_.has_function &&
      columns >= 4 * nest.lanes && !directions_.gathers())
    nest.lanes *= 2;
  // If all that the rows share stays in the nearest cache, each row can be finished in turn.
  const int64_t shared = directions_.shared_bytes;
  const bool has_one_panel = columns <= nest.vectors * nest.lanes && nest.panel > 0;
  nest.rows_outside =
      reduces && !has_one_panel && !nest.has_passes &&
      work_.depth *
              static_cast<double>(columns * (shared > 0 ? shared : work_.accesses[0].bytes)) <=
          static_cast<double>(target_.l1_bytes) / 2;
  nest.roll_epilogue =
      tile.rows > 1 && nest.unrolled.empty() &&
      (work_.outer_operations > kMostUnrolledOperations || work_.depth >= kMostUnrolledDepth);
  // Several passes over a panel are no stream, and fetch the next panel instead.
  if (!nest.rows.empty() && !nest.rows_outside && nest.vectors * nest.lanes < nest.panel)
    nest.streamed.clear();
  nest.prefetch = !nest.columns.empty() && !nest.rows.empty() && !nest.rows_outside &&
                  !directions_.taps && nest.streamed.empty() && has_large_operand_;
  // With nothing to unpack, one row's loads run far enough ahead, and a prefetch only slows them.
  auto is_narrow = [](const LeafAccess& access) { return access.reduced && access.bytes < 4; };
  if (nest.rows.empty() && !nest.dot && std::ranges::none_of(work_.accesses, is_narrow))
    nest.streamed.clear();
  return nest;
}

}  // namespace insitu
