#include "schedule/schedule.h"

#include <algorithm>

#include "schedule/nest.h"
#include "schedule/tiling.h"
#include "schedule/windows.h"

namespace insitu {
namespace {

constexpr int64_t kScratchAlignment = 64;

Index align(const Index& bytes) { return ceil_div(bytes, kScratchAlignment) * kScratchAlignment; }

/// Where a batch that is typically 1 gives a piece its only rows, tiles are chosen for a larger
/// one. A single row then wastes a little, where many rows would have wasted most of the machine.
Estimator with_some_rows(const Piece& piece, const Estimator& estimate) {
  constexpr int64_t kRows = 48;
  if (piece.axes.size() != 2) return estimate;
  Index rows = piece.axes[0].extent();
  if (!rows.is_size() || estimate(rows) != 1 || provably_at_most(rows, 1)) return estimate;
  return [=](const Index& size) { return estimate(substitute(size, {rows}, {kRows})); };
}

/// Lays out a tile's scratch, and chooses the loops within it.
class TileLayout {
 public:
  TileLayout(const Kernel& kernel, const Piece& piece, const Target& target,
             const Estimator& estimate)
      : kernel_(kernel), piece_(piece), target_(target), estimate_(estimate) {}

  TileSchedule lay_out(const Tiling& tiling) {
    tile_.order = tiling.order;
    for (size_t axis = 0; axis < piece_.axes.size(); ++axis) {
      const Index& extent = piece_.axes[axis].extent();
      const auto& size = tiling.tile[axis];
      tile_.counters.push_back(size ? Index::axis(ceil_div(extent, *size)) : 0);
      tile_.window.push_back(size ? Range{tile_.counters.back() * *size, *size} : Range{0, extent});
    }
    tile_.stages.resize(kernel_.locals.size());
    if (!kernel_.locals.empty()) {
      for (auto& [source, window] : infer_windows(kernel_, piece_, tile_.window)) {
        if (source.kind == Source::Kind::Local) add_stage(source.number, window);
      }
    }
    tile_.nest = choose_nest(piece_, Source::result(), tile_.window);
    return tile_;
  }

  const Index& scratch_bytes() const { return scratch_bytes_; }

 private:
  void add_stage(size_t number, const Window& window) {
    const Stage& stage = kernel_.locals[number];
    StageSchedule placed{.window = window, .border = find_border(stage)};
    Index bytes = size_of(stage.body.dtype());
    placed.strides.resize(window.size());
    for (size_t d = window.size(); d-- > 0;) {
      placed.strides[d] = bytes;
      bytes = bytes * window[d].extent;
      if (d + 1 == window.size() && d > 0) bytes = pad_row(bytes);
    }
    find_reuse(placed);
    if (auto donor = overwritable(number, placed)) {
      placed.offset = tile_.stages[*donor]->offset;
    } else {
      placed.offset = scratch_bytes_;
      scratch_bytes_ = scratch_bytes_ + align(bytes);
    }
    tile_.stages[number] = placed;
    tile_.stages[number]->nest = choose_nest(piece_of(stage), Source::local(number), window);
  }

  /// Long rows start on a cache line, and not all in the same few sets of the cache.
  Index pad_row(const Index& bytes) const {
    if (estimate_(bytes) < 4 * kScratchAlignment) return bytes;
    Index aligned = align(bytes);
    bool collides = aligned.is_constant() && aligned.constant_term() % 2048 == 0;
    return collides ? aligned + kScratchAlignment : aligned;
  }

  void find_reuse(StageSchedule& stage) const {
    auto fastest = std::find_if(tile_.order.rbegin(), tile_.order.rend(),
                                [&](size_t axis) { return tile_.counters[axis] != 0; });
    if (fastest == tile_.order.rend()) return;
    const Index& counter = tile_.counters[*fastest];
    std::vector<size_t> moving;
    for (size_t d = 0; d < stage.window.size(); ++d) {
      if (stage.window[d].origin.uses(counter)) moving.push_back(d);
    }
    stage.persists = moving.empty();
    if (moving.size() != 1) return;
    const Range& range = stage.window[moving[0]];
    auto affine = as_affine(range.origin, {counter});
    // A window such as counter / 2 stands still for some tiles.
    stage.persists = !affine;
    bool outermost =
        std::all_of(stage.window.begin(), stage.window.begin() + static_cast<int>(moving[0]),
                    [](const Range& outer) { return outer.extent == 1; });
    if (affine && outermost && provably_less(affine->strides[0], range.extent) &&
        provably_less(0, affine->strides[0]) && range.extent.is_constant()) {
      stage.persists = true;
      stage.slides = moving[0];
    }
  }

  /// An earlier stage that this one reads last, and only at the element that it writes.
  std::optional<size_t> overwritable(size_t number, const StageSchedule& placed) const {
    if (placed.persists || placed.border) return std::nullopt;
    const Stage& stage = kernel_.locals[number];
    std::vector<bool> read_here(number);
    std::vector<bool> needed(number);
    auto scan = [&](const Scalar& body, bool own) {
      visit(body, [&](const Scalar& node) {
        if (!node->is_load() || node->source.kind != Source::Kind::Local) return;
        auto source = static_cast<size_t>(node->source.number);
        if (source < number)
          (own && node->indices == stage.axes ? read_here : needed)[source] = true;
      });
    };
    for (size_t i = number; i < kernel_.locals.size(); ++i)
      scan(kernel_.locals[i].body, i == number);
    scan(piece_.body, false);
    for (const LookupAxis& found : piece_.lookups) scan(found.position, false);
    for (size_t source = 0; source < number; ++source) {
      const auto& donor = tile_.stages[source];
      if (!read_here[source] || needed[source] || donor->persists) continue;
      auto same = [](const Range& a, const Range& b) {
        return a.origin == b.origin && a.extent == b.extent;
      };
      if (kernel_.locals[source].type() == stage.type() && donor->strides == placed.strides &&
          std::equal(placed.window.begin(), placed.window.end(), donor->window.begin(), same)) {
        return source;
      }
    }
    return std::nullopt;
  }

  NestSchedule choose_nest(const Piece& piece, Source destination, const Window& window) const {
    auto address = [&](Source source, const Indices& indices) {
      TensorType type = kernel_.type_of(source);
      if (source.kind != Source::Kind::Local) return linearize(indices, type.shape);
      return floor_div(dot(indices, tile_.stages[source.number]->strides), size_of(type.dtype));
    };
    const StageSchedule* stage =
        destination.kind == Source::Kind::Local ? &*tile_.stages[destination.number] : nullptr;
    std::vector<bool> spanned;
    std::vector<int64_t> extents;
    for (size_t d = 0; d < window.size(); ++d) {
      const Index& whole = piece.axes[d].extent();
      Range range = window[d];
      Index extent = min(range.extent, whole);
      bool cut = range.origin != 0 || range.extent != whole;
      if (stage != nullptr && stage->border) {
        Index inside = stage->border->high[d] - stage->border->low[d];
        cut = cut || inside != whole;
        extent = min(extent, inside);
      }
      if (stage != nullptr && stage->slides == d) extent = step_of(range);
      spanned.push_back(!cut);
      extents.push_back(std::max<int64_t>(estimate_(extent), 1));
    }
    return NestModel(piece, address(destination, piece.write), address, spanned, target_, estimate_)
        .schedule(extents);
  }

  /// How far a sliding window moves from one tile to the next.
  Index step_of(const Range& range) const {
    for (auto axis = tile_.order.rbegin(); axis != tile_.order.rend(); ++axis) {
      if (tile_.counters[*axis] == 0) continue;
      Index step = as_affine(range.origin, {tile_.counters[*axis]})->strides[0];
      return step.uses_axes() ? range.extent : step;
    }
    return range.extent;
  }

  const Kernel& kernel_;
  const Piece& piece_;
  const Target& target_;
  const Estimator& estimate_;
  TileSchedule tile_;
  Index scratch_bytes_;
};

}  // namespace

Schedule choose_schedule(const Kernel& kernel, const Target& target, const Estimator& estimate) {
  Schedule schedule;
  for (const Piece& piece : kernel.pieces) {
    Estimator cautious = with_some_rows(piece, estimate);
Tiling tiling = choose_tiling(kernel, piece, target, cautious);
    TileLayout layout(kernel, piece, target, cautious);
    schedule.pieces.push_back(
        {tiling.tile, std::make_shared<TileSchedule>(layout.lay_out(tiling))});
    schedule.scratch_bytes = max(schedule.scratch_bytes, layout.scratch_bytes());
  }
  return schedule;
}

}  // namespace insitu
