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
    for (const auto& [source, need] : stage_needs()) {
      if (source.kind == Source::Kind::Local) add_stage(source.number, need);
    }
    tile_.nest = choose_nest(piece_, Source::result(), tile_.window);
    return tile_;
  }

  const Index& scratch_bytes() const { return scratch_bytes_; }

 private:
  Needs stage_needs() {
    if (kernel_.locals.empty()) return {};
    auto is_single = [](const Index& extent) { return extent == 1; };
    Index counter = tile_.fastest_counter();
    auto needs = infer_needs(kernel_, piece_, tile_.window, counter, is_single);
    if (std::none_of(needs.begin(), needs.end(),
                     [](const auto& each) { return each.second.lead > 0; }))
      return needs;
    tile_.early_counter = Index::axis(counter.extent() + kMostLead);
    Window early = tile_.window;
    for (Range& range : early)
      range.origin = substitute(range.origin, {counter}, {tile_.early_counter - kMostLead});
    return infer_needs(kernel_, piece_, early, tile_.early_counter, is_single);
  }

  void add_stage(size_t number, const Need& need) {
    const Window& window = need.window;
    const Stage& stage = kernel_.locals[number];
    StageSchedule placed{need};
    placed.border = find_border(stage);
    Index bytes = size_of(stage.body.dtype());
    placed.strides.resize(window.size());
    for (size_t d = window.size(); d-- > 0;) {
      placed.strides[d] = bytes;
      bytes = bytes * window[d].extent;
      if (d + 1 == window.size() && d > 0) bytes = pad_row(bytes);
    }
    placed.persists = persists(need);
    if (auto donor = overwritable(number, placed)) {
      placed.offset = tile_.stages[*donor]->offset;
    } else {
      placed.offset = scratch_bytes_;
      scratch_bytes_ = scratch_bytes_ + align(bytes);
    }
    tile_.stages[number] = placed;
    tile_.stages[number]->nest = choose_nest(piece_of(stage), Source::local(number), need.fresh);
  }

  /// Long rows start on a cache line, and not all in the same few sets of the cache.
  Index pad_row(const Index& bytes) const {
    if (estimate_(bytes) < 4 * kScratchAlignment) return bytes;
    Index aligned = align(bytes);
    bool collides = aligned.is_constant() && aligned.constant_term() % 2048 == 0;
    return collides ? aligned + kScratchAlignment : aligned;
  }

  /// Whether successive tiles can have equal windows: it does not move, or does as counter / 2.
  bool persists(const Need& need) const {
    Index counter = tile_.early_counter != 0 ? tile_.early_counter : tile_.fastest_counter();
    return counter != 0 &&
           std::all_of(need.window.begin(), need.window.end(), [&](const Range& range) {
             return !range.origin.uses(counter) ||
                    (tile_.early_counter == 0 && !as_affine(range.origin, {counter}));
           });
  }

  /// An earlier stage that this one reads last, and only at the element that it writes.
  std::optional<size_t> overwritable(size_t number, const StageSchedule& placed) const {
    if (placed.persists || placed.border || tile_.early_counter != 0) return std::nullopt;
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

      if (kernel_.locals[source].type() == stage.type() && donor->strides == placed.strides &&
          placed.window == donor->window) {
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
      const Range& range = window[d];
      Index extent = min(range.extent, whole);
      bool cut = range.origin != 0 || range.extent != whole;
      if (stage != nullptr && stage->border) {
        Index inside = stage->border->high[d] - stage->border->low[d];
        cut = cut || inside != whole;
        extent = min(extent, inside);
      }

      spanned.push_back(!cut);
      extents.push_back(std::max<int64_t>(estimate_(extent), 1));
    }
    return NestModel(piece, address(destination, piece.write), address, spanned, target_, estimate_)
        .schedule(extents);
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
