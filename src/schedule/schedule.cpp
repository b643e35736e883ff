#include "schedule/schedule.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "schedule/growth.h"
#include "schedule/nest.h"
#include "schedule/prefetches.h"
#include "schedule/scratch.h"
#include "schedule/windows.h"
#include "tile/masks.h"

namespace insitu {
namespace {

using tile::Bounds;
using tile::Box;
using tile::Compute;
using tile::Leaf;

/// Where a batch that is typically 1 gives a piece its only rows, the sizes with a larger one.
/// Tiles are chosen for those, since many rows would waste most of the machine in tiles for one.
std::optional<Estimator> with_some_rows(const Piece& piece, const Estimator& estimate) {
  constexpr int64_t kRows = 48;
  Indices extents = extents_of(piece.axes);
  if (extents.size() == 3 && extents[1] == 1) extents.erase(extents.begin() + 1);
  if (extents.size() != 2) return std::nullopt;
  Index rows = extents[0];
  if (!rows.is_size() || estimate(rows) != 1 || provably_at_most(rows, 1)) return std::nullopt;
  return [=](const Index& size) { return estimate(substitute(size, {rows}, {kRows})); };
}

/// Lets rows that do not fill a register tile run one by one, so that a single row is not repeated.
void run_last_rows_singly(tile::Statements& statements) {
  for (tile::Statement& statement : statements) {
    if (auto* compute = std::get_if<Compute>(&statement.op)) {
      compute->leaves.back().nest.last_rows = tile::LastRows::Single;
    } else if (auto* accumulate = std::get_if<tile::Accumulate>(&statement.op)) {
      accumulate->nest.last_rows = tile::LastRows::Single;
    } else if (auto* chunks = std::get_if<tile::ChunkLoop>(&statement.op)) {
      run_last_rows_singly(chunks->body);
    }
  }
}

/// Turns a tiling of one piece into its program.
class ProgramWriter {
 public:
  /// A chunked sum adds its stages to `kernel`.
  ProgramWriter(Kernel& kernel, size_t piece, const Tiling& tiling, const Target& target,
                const Estimator& estimate)
      : kernel_(kernel),
        piece_(kernel.pieces[piece]),
        chunking_(tiling.chunking),
        target_(target),
        estimate_(estimate),
        tile_(piece_.axes.size()) {
    for (size_t axis : tiling.order) {
      const Index& extent = piece_.axes[axis].extent();
      tile_[axis] = {0, extent};
      if (const auto& size = tiling.tile[axis]) {
        program_.counters.push_back(Index::axis(ceil_div(extent, *size)));
        tile_[axis] = {program_.counters.back() * *size, *size};
      }
    }
  }

  tile::Program write() {
    find_needs();
    if (chunking_ && chunking_->reductions.contains(Source::result())) add_accumulator();
    return finish();
  }

  tile::Program write_with_whole_stages() {
    for (size_t i = 0; i < kernel_.locals.size(); ++i) {
      Box whole;
      for (const Index& axis : kernel_.locals[i].axes) whole.push_back({0, axis.extent()});
      needs_[i] = {whole, whole};
    }
    is_plain_ = true;
    return finish();
  }

 private:
  void find_needs() {
    if (kernel_.locals.empty()) return;
    Index counter = program_.counters.empty() || chunking_ ? 0 : program_.counters.back();
    auto infer = [&](const Box& tile, const Index& along) {
      for (const auto& [source, need] :
           infer_needs(kernel_, piece_, tile,
                       {.counter = along, .chunking = chunking_ ? &*chunking_ : nullptr})) {
        if (source.kind != Source::Kind::Local) continue;
        needs_[source.number] = need;
        sliding_.lead = std::max(sliding_.lead, need.lead);
      }
    };
    infer(tile_, counter);
    if (sliding_.lead == 0) return;
    // Windows must hold for the steps before the first tile too, and an axis cannot be negative.
    sliding_.position = Index::axis(counter.extent() + sliding_.lead);
    Box early = tile_;
    for (tile::Range& range : early)
      range.origin = substitute(range.origin, {counter}, {sliding_.position - sliding_.lead});
    infer(early, sliding_.position);
  }

  size_t add_stage(const Indices& axes, const Scalar& body, const Box& window) {
    kernel_.locals.push_back({axes, body});
    needs_[kernel_.locals.size() - 1] = {window, window};
    return kernel_.locals.size() - 1;
  }

  /// Makes the piece's sum a stage, and a softmax's correction another.
  void add_accumulator() {
    if (auto maximum = chunking_->maximum) {
      Stage peak = kernel_.locals[*maximum];
      correction_ = add_stage(peak.axes, number(peak.body.dtype(), 1), needs_[*maximum].window);
    }
    auto sum = chunking_->reductions.extract(Source::result());
    Scalar reduction = sum.mapped().node;
    sum.key() = Source::local(add_stage(piece_.axes, reduction, tile_));
    Scalar total = load(sum.key(), reduction.dtype(), piece_.axes);
    piece_.body = rewrite(piece_.body, [&](const Scalar& node) {
      return node.get() == reduction.get() ? total : node;
    });
    chunking_->reductions.insert(std::move(sum));
  }

  tile::Program finish() {
    program_.buffers.resize(kernel_.locals.size());
    for (const auto& [stage, need] : needs_) {
      program_.buffers[stage] = {need.window,
                                 buffer_strides(kernel_.locals[stage], need.window, estimate_)};
    }
    if (chunking_) {
      write_chunked_stages();
    } else {
      write_stages();
    }
    std::vector<Bounds> bounds = tile::bounds_of(piece_.axes);
    Leaf leaf{.bounds = bounds, .nest = choose_nest(piece_, Source::result(), tile_, bounds)};
    program_.body.push_back({Compute{Source::result(), tile_, {leaf}}});
    if (!is_plain_) add_prefetches(program_, kernel_, target_, estimate_);
    return std::move(program_);
  }

  /// Where stages slide, those that stand still run first, as they read none that moves.
  void write_stages() {
    for (const auto& [stage, need] : needs_) {
      Compute compute = compute_stage(stage, may_repeat(need.window));
      if (sliding_.lead == 0 || compute.kept) {
        program_.body.push_back({compute});
        continue;
      }
      compute.lead = need.lead;
      if (need.slides) compute.slide = {*need.slides, need.fresh[*need.slides].extent};
      sliding_.body.push_back({compute});
    }
    if (sliding_.lead > 0) program_.body.push_back({sliding_});
  }

  /// What needs no chunk comes before the loop, or after it if it needs a finished sum.
  void write_chunked_stages() {
    tile::ChunkLoop loop{chunking_->counter, chunking_->size, chunking_->total};
    tile::Statements after;
    std::set<Source> late;
    for (const auto& [stage, need] : needs_) {
      if (stage == correction_) continue;
      Source source = Source::local(stage);
      bool is_late = false;
      visit(kernel_.locals[stage].body, [&](const Scalar& node) {
        is_late = is_late || (node->is_load() && late.contains(node->source));
      });
      if (chunking_->reductions.contains(source)) {
        loop.body.push_back({accumulate(stage)});
        is_late = true;
      } else if (moves_with(need.window, loop.counter)) {
        loop.body.push_back({compute_stage(stage, false)});
      } else if (is_late) {
        after.push_back({compute_stage(stage, false)});
      } else {
        program_.body.push_back({compute_stage(stage, may_repeat(need.window))});
      }
      if (is_late) late.insert(source);
    }
    if (may_skip_chunks())
      loop.skip = {*chunking_->powers, machine::lanes_for(DType::F32, target_)};
    program_.body.push_back({loop});
    program_.body.insert(program_.body.end(), after.begin(), after.end());
  }

  /// Whether the scores have a mask, and each has just one power, at its own place.
  bool may_skip_chunks() const {
    if (!chunking_->powers || !tile::is_masked(kernel_, *chunking_->powers)) return false;
    const Stage& powers = kernel_.locals[*chunking_->powers];
    const Scalar score = tile::score_of(powers.body);
    auto is_own = [](const Index& at, const Index& axis) {
      return at == axis || axis.extent() == 1;
    };
    const Scalar term = chunking_->reductions.at(Source::local(*chunking_->maximum)).node->args[0];
    return std::ranges::equal(score->indices, powers.axes, is_own) && term->op == ScalarOp::Load &&
           term->source == score->source &&
           needs_.at(score->source.number).window == needs_.at(*chunking_->powers).window;
  }

  tile::Accumulate accumulate(size_t number) const {
    const Stage& stage = kernel_.locals[number];
    const Chunking::Reduction& cut = chunking_->reductions.at(Source::local(number));
    const Box& window = needs_.at(number).window;
    tile::Accumulate step{.stage = number, .axis = cut.axis, .sweep = sweep_nest(number, window)};
    if (number == chunking_->maximum) step.correction = correction_;
    if (cut.power) {
      const Stage& powers = kernel_.locals[*chunking_->powers];
      Scalar peak =
          substitute(tile::subtracted_maximum(powers.body), powers.axes, cut.power->indices);
      step.scale = load(Source::local(*correction_), peak.dtype(), peak->indices);
    }
    ScalarNode chunk = *cut.node;
    chunk.indices[cut.axis] = Index::axis(chunking_->size);
    chunk.args[0] = substitute(chunk.args[0], {cut.node->indices[cut.axis]},
                               {chunking_->range().origin + chunk.indices[cut.axis]});
    step.nest = choose_nest({stage.axes, stage.axes, Scalar(chunk)}, Source::local(number), window,
                            tile::bounds_of(stage.axes));
    return step;
  }

  /// Whether successive tiles can have equal windows: it does not move, or does as counter / 2.
  bool may_repeat(const Box& window) const {
    if (program_.counters.empty()) return false;
    if (sliding_.lead > 0) return !moves_with(window, sliding_.position);
    const Index& counter = program_.counters.back();
    return std::ranges::all_of(window, [&](const tile::Range& range) {
      return !range.origin.uses(counter) || !as_affine(range.origin, {counter});
    });
  }

  /// Padding is a leaf for each side of the interior, so that the interior's leaf tests nothing.
  Compute compute_stage(size_t number, bool kept) const {
    const Stage& stage = kernel_.locals[number];
    Compute compute{
        .destination = Source::local(number), .box = needs_.at(number).fresh, .kept = kept};
    std::vector<Bounds> rest = tile::bounds_of(stage.axes);
    auto interior = is_plain_ ? std::nullopt : find_interior(stage);
    for (size_t d = 0; interior && d < rest.size(); ++d) {
      Index whole = rest[d].high;
      auto [low, high] = (*interior)[d];
      auto pad = [&](const Bounds& side) {
        rest[d] = side;
        Box points = compute.box;
        points[d].extent = min(points[d].extent, side.high - side.low);
        compute.leaves.push_back({rest, Leaf::Side::Padding, sweep_nest(number, points)});
      };
      if (low != 0) pad({0, min(low, whole)});
      if (min(high, whole) != whole) pad({max(high, 0), whole});
      rest[d] = {low, min(high, whole)};
    }
    Piece piece = interior ? piece_of(stage) : Piece{stage.axes, stage.axes, stage.body};
    compute.leaves.push_back({rest, interior ? Leaf::Side::Inside : Leaf::Side::Either,
                              choose_nest(piece, compute.destination, compute.box, rest)});
    return compute;
  }

  /// Plain loops, with lanes along the last dimension that is not 1.
  tile::LoopNest sweep_nest(size_t stage, const Box& points) const {
    tile::LoopNest nest;
    nest.outer.resize(points.size());
    std::iota(nest.outer.begin(), nest.outer.end(), 0);
    const Indices& axes = kernel_.locals[stage].axes;
    size_t last = axes.size();
    while (last > 0 && axes[last - 1].extent() == 1) --last;
    int64_t lanes = machine::lanes_for(kernel_.locals[stage].body.dtype(), target_);
    if (last == 0 || provably_less(points[last - 1].extent, lanes)) return nest;
    std::erase(nest.outer, last - 1);
    nest.columns = {last - 1};
    nest.lanes = lanes;
    return nest;
  }

  tile::LoopNest choose_nest(const Piece& piece, Source destination, const Box& box,
                             const std::vector<Bounds>& bounds) const {
    auto address = [&](Source source, const Indices& indices) {
      TensorType type = kernel_.type_of(source);
      if (source.kind != Source::Kind::Local) return linearize(indices, type.shape);
      return floor_div(dot(indices, program_.buffers[source.number]->strides), size_of(type.dtype));
    };
    std::vector<bool> spanned;
    std::vector<int64_t> extents;
    for (size_t d = 0; d < box.size(); ++d) {
      const Index& whole = piece.axes[d].extent();
      Index inside = bounds[d].high - bounds[d].low;
      spanned.push_back(box[d] == tile::Range{0, whole} && inside == whole);
      extents.push_back(
          std::max<int64_t>(std::min(estimate_(box[d].extent), estimate_(inside)), 1));
    }
    LeafWork work =
        measure_leaf(piece, address(destination, piece.write), address, target_, estimate_);
    tile::LoopNest nest = NestModel(std::move(work), spanned, target_, estimate_).schedule(extents);
    if (is_plain_ && std::exchange(nest.dot, {})) nest.instruction.clear();
    return nest;
  }

  Kernel& kernel_;
  Piece& piece_;
  std::optional<Chunking> chunking_;
  const Target& target_;
  const Estimator& estimate_;
  Box tile_;
  std::map<size_t, Need> needs_;
  tile::SlidingLoop sliding_;
  std::optional<size_t> correction_;
  bool is_plain_ = false;  ///< Its leaves test for padding at each point, and take no dot product.
  tile::Program program_;
};

void add_program(tile::Schedule& schedule, tile::Program program, bool shares,
                 const Estimator& estimate) {
  const Piece& piece = schedule.kernel.pieces[schedule.pieces.size()];
  schedule.scratch_bytes =
      max(schedule.scratch_bytes, place_buffers(program, schedule.kernel, piece, shares, estimate));
  schedule.pieces.push_back(std::move(program));
}

}  // namespace

tile::Schedule choose_schedule(const Kernel& kernel, const Target& target,
                               const Estimator& estimate) {
  tile::Schedule schedule{kernel};
  for (size_t piece = 0; piece < kernel.pieces.size(); ++piece) {
    const std::optional<Estimator> larger = with_some_rows(kernel.pieces[piece], estimate);
    const Estimator& cautious = larger ? *larger : estimate;
    Tiling tiling = choose_tiling_for_any_size(kernel, kernel.pieces[piece], target, cautious);
    tile::Program program = ProgramWriter(schedule.kernel, piece, tiling, target, cautious).write();
    if (larger) run_last_rows_singly(program.body);
    add_program(schedule, std::move(program), true, cautious);
  }
  return schedule;
}

tile::Schedule plain_schedule(const Kernel& kernel, const Target& target,
                              const Estimator& estimate) {
  tile::Schedule schedule{kernel};
  for (size_t piece = 0; piece < kernel.pieces.size(); ++piece) {
    Tiling whole = one_tile(kernel.pieces[piece]);
    ProgramWriter writer(schedule.kernel, piece, whole, target, estimate);
    add_program(schedule, writer.write_with_whole_stages(), false, estimate);
  }
  return schedule;
}

}  // namespace insitu
