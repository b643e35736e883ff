#include "check/tiles.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "check/leaves.h"
#include "check/scratch.h"
#include "tile/masks.h"

namespace insitu {
namespace {

using check::prove;
using tile::Accumulate;
using tile::Box;
using tile::Buffer;
using tile::ChunkLoop;
using tile::Compute;
using tile::Range;
using tile::SlidingLoop;

bool reads_stage(const Scalar& node) {
  return node->is_load() && node->source.kind == Source::Kind::Local;
}

bool are_own_indices(const Indices& indices, const Indices& axes) {
  return std::ranges::equal(indices, axes, [](const Index& index, const Index& axis) {
    return index == axis || axis.extent() == 1;
  });
}

/// Whether `range` is the one of `counter` among equal ranges that cover [0, total) once.
bool is_partition(const Range& range, const Index& counter, const Index& total) {
  return !range.extent.uses_axes() && provably_less(0, range.extent) &&
         range.origin == counter * range.extent &&
         counter.extent() == ceil_div(total, range.extent);
}

/// What a buffer is known to hold, for the part of its window that is within its stage.
struct Contents {
  enum class Kind : uint8_t {
    Elements,    ///< The stage's own.
    Partial,     ///< An accumulator, up to the chunk before this one.
    Updated,     ///< An accumulator, up to this chunk.
    Powers,      ///< exp(x - maximum) times some factor, with the maximum so far.
    Correction,  ///< exp(the maximum before this chunk - the maximum so far).
  };
  Kind kind = Kind::Elements;
  const Compute* writer = nullptr;  ///< If it is in the sliding loop.
  Scalar maximum;                   ///< Of powers: their load of it.
  size_t corrects = 0;              ///< Of a correction: the maximum's stage.
};
using Kind = Contents::Kind;

/// Follows a program as a thread would, knowing nothing of the sizes, the tile or the tile before.
class ProgramChecker {
 public:
  ProgramChecker(const tile::Schedule& schedule, size_t piece)
      : schedule_(schedule),
        kernel_(schedule.kernel),
        number_(piece),
        piece_(kernel_.pieces[piece]),
        program_(schedule.pieces[piece]),
        scratch_(schedule, program_),
        in_scope_(program_.counters) {}

  void run() {
    const auto* last =
        program_.body.empty() ? nullptr : std::get_if<Compute>(&program_.body.back().op);
    prove(last != nullptr && last->destination == Source::result() && !last->kept &&
              last->leaves.size() == 1 && last->box.size() == piece_.axes.size(),
          "a tile ends with its result");
    check_tiles();
    check(program_.body);
    for (size_t stage : lasting_) {
      prove(writes_[stage] == 1, "local{} is written in one place", stage);
      for (const auto& [other, count] : writes_) {
        prove(other == stage || are_apart(stage, other),
              "local{} is left for the next tile, which local{} does not overwrite", stage, other);
      }
    }
  }

 private:
  void check_tiles() {
    std::set<Index> unused(program_.counters.begin(), program_.counters.end());
    prove(unused.size() == program_.counters.size(), "each loop over tiles has its own counter");
    for (size_t d = 0; d < piece_.axes.size(); ++d) {
      const Range& range = program_.tile()[d];
      const Index& extent = piece_.axes[d].extent();
      if (range == Range{0, extent}) continue;
      auto counter = std::ranges::find_if(
          unused, [&](const Index& each) { return is_partition(range, each, extent); });
      prove(counter != unused.end() && std::ranges::count(piece_.sequential, d) == 0,
            "the tiles cover axis {} once", d);
      if (!kernel_.locals.empty() && schedule_.cuts(number_, d))
        followers_.emplace_back(range, check::follow_axis(kernel_, piece_.axes[d]));
      unused.erase(counter);
    }
    prove(unused.empty(), "no two tiles have the same points");
  }

  const Buffer& buffer(size_t stage) const { return scratch_.buffer(stage); }
  bool are_apart(size_t a, size_t b) { return scratch_.are_apart(a, b); }

  void forget_what_overlaps(size_t stage) {
    std::erase_if(held_, [&](const auto& entry) { return !are_apart(stage, entry.first); });
  }

  void expect_in_scope(const Box& box) const {
    Indices axes;
    for (const Range& range : box) collect_axes(range.origin, axes);
    for (const Index& axis : axes)
      prove(std::ranges::count(in_scope_, axis) > 0, "a box moves only with the loops around it");
  }

  /// A box in the terms of the statement in hand: past the sliding loop, its position is the last.
  Range here(Range range) const {
    if (slid_ != nullptr && sliding_ == nullptr) range.origin = at_last_position(range.origin);
    return range;
  }

  Index at_last_position(const Index& index) const {
    return substitute(index, {slid_->position}, {program_.counters.back() + slid_->lead});
  }

  Box window_here(size_t stage) const {
    Box window = buffer(stage).window;
    for (Range& range : window) range = here(range);
    return window;
  }

  /// Whether a stage of the sliding loop has filled its window, `lead` steps before the tile's own.
  bool is_filled(size_t stage, const Compute& writer, int64_t lead) const {
    if (!writer.slide) return writer.lead >= lead;
    return writer.lead >= lead &&
           provably_at_most(buffer(stage).window[writer.slide->dimension].extent,
                            writer.slide->step * (writer.lead - lead + 1));
  }

  /// Proves that the body's loads of stages are within their windows, and gives the loads.
  std::vector<Scalar> check_reads(const Scalar& body, const Indices& axes, const Indices& values,
                                  int64_t lead) const {
    std::vector<Scalar> loads;
    visit(body, [&](const Scalar& node) {
      if (reads_stage(node)) loads.push_back(node);
    });
    std::map<size_t, Box> windows;
    for (const Scalar& load : loads) {
      size_t stage = load->source.number;
      auto found = held_.find(stage);
      prove(found != held_.end(), "local{} is there when it is read", stage);
      auto [window, fresh] = windows.try_emplace(stage);
      if (fresh) {
        window->second = window_here(stage);
        const Compute* writer = found->second.writer;
        prove(writer == nullptr || is_filled(stage, *writer, lead),
              "local{} is filled before it is read", stage);
      }
      prove(check::holds_load(window->second, kernel_.locals[stage], *load, axes, values),
            "a read of local{} is within its window", stage);
    }
    return loads;
  }

  Kind kind_of(const Scalar& load) const { return held_.at(load->source.number).kind; }

  /// Proves that the loads find their stages' own elements, but for `exception`.
  void expect_finished(const std::vector<Scalar>& loads, const Scalar& exception = {}) const {
    for (const Scalar& load : loads) {
      prove(load.get() == exception.get() || kind_of(load) == Kind::Elements,
            "local{} is finished when it is read", load->source.number);
    }
  }

  void check(const tile::Statements& statements) {
    for (const tile::Statement& statement : statements)
      std::visit([this](const auto& op) { check(op); }, statement.op);
  }

  void check(const Compute& compute) {
    prove(sliding_ != nullptr ? compute.lead >= 0 && compute.lead <= sliding_->lead
                              : compute.lead == 0 && !compute.slide,
          "only the sliding loop runs ahead");
    if (compute.destination != Source::result()) {
      check_stage(compute, compute.destination.number);
      return;
    }
    prove(&compute.box == &program_.tile(), "the result is written once, last");
    check::check_leaves(compute.leaves, piece_, compute.box);
    if (kernel_.locals.empty()) return;
    Indices point = check::any_point(compute.box, piece_.axes);
    expect_finished(check_reads(piece_.body, piece_.axes, point, 0));
    for (const LookupAxis& found : piece_.lookups)
      expect_finished(check_reads(found.position, piece_.axes, point, 0));
  }

  void check_stage(const Compute& compute, size_t number) {
    Box window = window_here(number);
    const Stage& stage = kernel_.locals[number];
    check::check_leaves(compute.leaves, {stage.axes, stage.axes, stage.body}, compute.box);
    expect_in_scope(compute.box);
    expect_in_scope(window);
    Box due = compute.slide ? after_slide(number, *compute.slide) : window;
    for (size_t d = 0; d < window.size(); ++d) {
      const Index& dimension = stage.axes[d].extent();
      prove(check::covers(window[d], compute.box[d], dimension),
            "local{} is written within its window", number);
      prove(check::covers(compute.box[d], due[d], dimension), "all of local{}'s window is computed",
            number);
    }
    keep_to_own_range(number, compute.box, compute.lead);
    std::vector<Scalar> loads = check_reads(
        stage.body, stage.axes, check::any_point(compute.box, stage.axes), compute.lead);
    Scalar maximum = running_maximum_in(stage.body);
    expect_finished(loads, maximum);
    for (const Scalar& load : loads) {
      prove(are_apart(number, load->source.number) || overwrites_own_element(compute, *load),
            "local{} does not overwrite local{} before it has read it", number,
            load->source.number);
    }
    if (compute.kept)
      prove(sliding_ == nullptr && chunks_ == nullptr && slid_ == nullptr,
            "what is kept is outside every loop");
    if (compute.kept || compute.slide) lasting_.insert(number);
    ++writes_[number];
    forget_what_overlaps(number);
    held_[number] = {maximum ? Kind::Powers : Kind::Elements,
                     sliding_ != nullptr ? &compute : nullptr, maximum};
  }

  /// The part of the window that moving the rest down does not fill.
  Box after_slide(size_t stage, const tile::Slide& slide) const {
    Box window = buffer(stage).window;
    prove(slide.dimension < window.size(), "local{} slides along one of its dimensions", stage);
    for (size_t d = 0; d < window.size(); ++d) {
      auto motion = as_affine(window[d].origin, {sliding_->position});
      prove(motion && motion->strides[0] == (d == slide.dimension ? slide.step : 0) &&
                !window[d].origin.uses(program_.counters.back()) &&
                (d >= slide.dimension || window[d].extent == 1),
            "local{} slides as its window moves", stage);
    }
    Range& range = window[slide.dimension];
    prove(!slide.step.uses_axes() && provably_nonnegative(slide.step) &&
              provably_at_most(slide.step, range.extent),
          "local{} slides within its buffer", stage);
    range = {range.origin + range.extent - slide.step, slide.step};
    return window;
  }

  bool overwrites_own_element(const Compute& compute, const ScalarNode& load) const {
    const Stage& stage = kernel_.locals[compute.destination.number];
    const Buffer& own = buffer(compute.destination.number);
    const Buffer& other = buffer(load.source.number);
    if (compute.leaves.size() != 1 || load.op != ScalarOp::Load ||
        kernel_.type_of(load.source) != stage.type() || own.offset != other.offset ||
        own.strides != other.strides || own.window != other.window)
      return false;
    return are_own_indices(load.indices, stage.axes);
  }

  /// An in-place write counts on a tile reading no other tile's range of such a dimension.
  void keep_to_own_range(size_t stage, const Box& box, int64_t lead) const {
    for (const auto& [own, followers] : followers_) {
      if (!followers[stage]) continue;
      Range range = box[*followers[stage]];
      // All that the stage has of this dimension is the first tile's, and no other tile reads it.
      if (provably_at_most(kernel_.locals[stage].axes[*followers[stage]].extent(), own.extent))
        continue;
      bool runs_ahead = lead > 0 && own.origin.uses(program_.counters.back());
      if (sliding_ != nullptr) range.origin = at_last_position(range.origin);
      prove(!runs_ahead && range == own, "a tile computes only its own range of local{}", stage);
    }
  }

  /// In exp(x - m) or that times a factor: m, if it is the one load of a running maximum.
  Scalar running_maximum_in(const Scalar& body) const {
    const Scalar& power = body->op == ScalarOp::Mul ? body->args[0] : body;
    if ((power->op != ScalarOp::Exp && power->op != ScalarOp::RoughExp) ||
        power->args[0]->op != ScalarOp::Sub)
      return {};
    const Scalar& subtracted = power->args[0]->args[1];
    if (!reads_stage(subtracted) || kind_of(subtracted) != Kind::Updated) return {};
    for (const Scalar& node :
         {power->args[0]->args[0],
          body->op == ScalarOp::Mul ? body->args[1] : number(body.dtype(), 1)}) {
      visit(node, [&](const Scalar& each) {
        prove(!reads_stage(each) || kind_of(each) == Kind::Elements,
              "powers depend on their maximum only in the exponent");
      });
    }
    return subtracted;
  }

  void check(const Accumulate& step) {
    prove(chunks_ != nullptr, "an accumulation is in a loop over chunks");
    const Box& window = buffer(step.stage).window;
    const Stage& stage = kernel_.locals[step.stage];
    Scalar reduction = tile::accumulable_reduction(stage.body);
    prove(reduction && step.axis < reduction->indices.size() &&
              reduction->indices[step.axis].extent() == chunks_->total,
          "the chunks cover the reduction of local{}", step.stage);
    prove(held_.contains(step.stage) && held_[step.stage].kind == Kind::Partial,
          "local{} takes each chunk once, and is intact", step.stage);
    for (const tile::LoopNest* nest : {&step.nest, &step.sweep})
      check::check_nest(*nest, {stage.axes, stage.axes, stage.body}, window);
    keep_to_own_range(step.stage, window, 0);

    Indices axes = stage.axes;
    Indices point = check::any_point(window, axes);
    axes.push_back(reduction->indices[step.axis]);
    point.push_back(chunks_->counter * chunks_->size + Index::axis(chunks_->size));
    std::vector<Scalar> loads = check_reads(reduction, axes, point, 0);
    expect_finished(loads, step.scale ? check_scale(step, reduction, axes, point) : Scalar());
    held_[step.stage].kind = Kind::Updated;
    if (step.correction) add_correction(step, reduction);
  }

  /// A sum of multiples of exp(x - m) moves to a new m when it is scaled by exp(m - new m). Gives
  /// its load of the powers.
  Scalar check_scale(const Accumulate& step, const Scalar& sum, const Indices& axes,
                     const Indices& point) const {
    const Scalar& term = sum->args[0];
    std::vector<Scalar> factors = term->op == ScalarOp::Mul ? term->args : std::vector{term};
    auto power = std::ranges::find_if(factors, [&](const Scalar& factor) {
      return factor->op == ScalarOp::Load && reads_stage(factor) && kind_of(factor) == Kind::Powers;
    });
    prove(sum->reducer == ScalarOp::Add && power != factors.end(),
          "what is scaled is a sum of powers");
    for (auto factor = factors.begin(); factor != factors.end(); ++factor) {
      if (factor != power) expect_finished(check_reads(*factor, axes, point, 0));
    }
    size_t powers = (*power)->source.number;
    Scalar maximum =
        substitute(held_.at(powers).maximum, kernel_.locals[powers].axes, (*power)->indices);
    Indices used;
    for (const Index& index : maximum->indices) collect_axes(index, used);
    const Indices& own = kernel_.locals[step.stage].axes;
    prove(std::ranges::all_of(used,
                              [&](const Index& axis) { return std::ranges::count(own, axis) > 0; }),
          "the terms of local{} share one maximum", step.stage);
    prove(step.scale->op == ScalarOp::Load && reads_stage(step.scale), "a scale is a load");
    check_reads(step.scale, axes, point, 0);
    const Contents& scale = held_.at(step.scale->source.number);
    prove(scale.kind == Kind::Correction && Source::local(scale.corrects) == maximum->source &&
              step.scale->indices == maximum->indices,
          "local{} is scaled by the correction of its own maximum", step.stage);
    return *power;
  }

  void add_correction(const Accumulate& step, const Scalar& reduction) {
    size_t correction = *step.correction;
    const Stage& stage = kernel_.locals[step.stage];
    // With no floor, a chunk of masked scores would give exp(-inf + inf).
    prove(stage.body.get() != reduction.get() && !step.scale && is_float(stage.body.dtype()) &&
              std::isfinite(decode_float(stage.body->args[1]->bits, stage.body.dtype())),
          "a running maximum has a finite floor");
    prove(buffer(correction).window == buffer(step.stage).window &&
              kernel_.locals[correction].type() == stage.type() &&
              are_apart(correction, step.stage),
          "a correction has its maximum's window");
    visit(reduction, [&](const Scalar& load) {
      prove(!reads_stage(load) || are_apart(correction, load->source.number),
            "a correction overwrites no score");
    });
    ++writes_[correction];
    forget_what_overlaps(correction);
    held_[correction] = {.kind = Kind::Correction, .corrects = step.stage};
  }

  /// A loop's first trip may be followed by others, so nothing that it writes over can be counted
  /// on.
  void enter_loop(const tile::Statements& body, const Index& counter) {
    prove(sliding_ == nullptr && chunks_ == nullptr && std::ranges::count(in_scope_, counter) == 0,
          "loops are not nested");
    in_scope_.push_back(counter);
    for (const tile::Statement& statement : body) {
      if (const auto* compute = std::get_if<Compute>(&statement.op)) {
        prove(compute->destination != Source::result(), "the result is outside every loop");
        forget_what_overlaps(compute->destination.number);
      } else if (const auto* step = std::get_if<Accumulate>(&statement.op);
                 step != nullptr && step->correction) {
        forget_what_overlaps(*step->correction);
      }
    }
  }

  void check(const SlidingLoop& loop) {
    prove(slid_ == nullptr && !program_.counters.empty() && loop.lead >= 0 &&
              loop.position.extent() == program_.counters.back().extent() + loop.lead,
          "the sliding loop follows the last loop over tiles");
    enter_loop(loop.body, loop.position);
    sliding_ = slid_ = &loop;
    check(loop.body);
    // The next tile starts from these windows.
    for (const auto& [stage, contents] : held_) {
      prove(contents.writer == nullptr || is_filled(stage, *contents.writer, 0),
            "local{} is filled when a tile ends", stage);
    }
    sliding_ = nullptr;
    in_scope_.pop_back();
  }

  /// A chunk whose powers are all masked must leave each accumulator as it is. That holds for a sum
  /// of multiples of those powers, and for the maximum of the very scores that they are powers of.
  void check_skip(const ChunkLoop& loop) const {
    const size_t number = loop.skip->powers;
    prove(
        number < kernel_.locals.size() && tile::is_masked(kernel_, number) && loop.skip->lanes > 0,
        "a chunk is skipped only for a mask");
    const Stage& powers = kernel_.locals[number];
    const Scalar score = tile::score_of(powers.body);
    const Scalar maximum = tile::subtracted_maximum(powers.body);
    prove(are_own_indices(score->indices, powers.axes) &&
              buffer(score->source.number).window == buffer(number).window,
          "the test of a mask covers each score");
    for (const tile::Statement& statement : loop.body) {
      const auto* step = std::get_if<Accumulate>(&statement.op);
      if (step == nullptr) continue;
      const Stage& stage = kernel_.locals[step->stage];
      const Scalar term = tile::accumulable_reduction(stage.body)->args[0];
      auto is_power = [&](const Scalar& factor) {
        return factor->op == ScalarOp::Load && factor->source == Source::local(number);
      };
      bool is_maximum =
          Source::local(step->stage) == maximum->source && step->correction &&
          term->op == ScalarOp::Load && term->source == score->source &&
          are_own_indices(substitute(maximum, powers.axes, term->indices)->indices, stage.axes);
      bool is_sum = step->scale && (is_power(term) || std::ranges::any_of(term->args, is_power));
      prove(is_maximum || is_sum, "a masked chunk adds nothing to local{}", step->stage);
    }
  }

  void check(const ChunkLoop& loop) {
    prove(slid_ == nullptr &&
              is_partition({loop.counter * loop.size, loop.size}, loop.counter, loop.total),
          "the chunks cover each step once");
    for (const tile::Statement& statement : loop.body) {
      const auto* step = std::get_if<Accumulate>(&statement.op);
      if (step == nullptr) continue;
      expect_in_scope(buffer(step->stage).window);
      ++writes_[step->stage];
      forget_what_overlaps(step->stage);
      held_[step->stage] = {Kind::Partial};
    }
    enter_loop(loop.body, loop.counter);
    std::map<size_t, Contents> before = held_;
    chunks_ = &loop;
    check(loop.body);
    if (loop.skip) check_skip(loop);
    chunks_ = nullptr;
    in_scope_.pop_back();
    // There may have been no chunk, so only the accumulators are new.
    held_ = before;
    for (auto& [stage, contents] : held_) contents.kind = Kind::Elements;
  }

  const tile::Schedule& schedule_;
  const Kernel& kernel_;
  size_t number_;
  const Piece& piece_;
  const tile::Program& program_;
  check::ScratchLayout scratch_;
  Indices in_scope_;
  /// For each axis that is cut: a tile's range of it, and each stage's dimension that follows it.
  std::vector<std::pair<Range, std::vector<std::optional<size_t>>>> followers_;
  std::map<size_t, Contents> held_;
  std::map<size_t, int> writes_;
  std::set<size_t> lasting_;  ///< Buffers whose contents the thread's next tile counts on.
  const SlidingLoop* sliding_ = nullptr;  ///< The loop in hand, if it is one of these.
  const ChunkLoop* chunks_ = nullptr;
  const SlidingLoop* slid_ = nullptr;  ///< The sliding loop, from its start on.
};

}  // namespace

std::optional<std::string> find_tile_fault(const tile::Schedule& schedule) {
  try {
    prove(schedule.pieces.size() == schedule.kernel.pieces.size(), "each piece has a program");
    for (size_t piece = 0; piece < schedule.pieces.size(); ++piece)
      ProgramChecker(schedule, piece).run();
  } catch (const check::Unproved& claim) {
    return claim.what();
  }
  return std::nullopt;
}

Kernel without_accumulators(Kernel kernel, size_t stages) {
  if (kernel.locals.size() <= stages) return kernel;
  std::vector<Stage> all = kernel.locals;
  kernel.locals.resize(stages);
  rewrite_bodies(kernel, [&](const Scalar& node) {
    if (!reads_stage(node) || std::cmp_less(node->source.number, stages)) return node;
    const Stage& added = all[node->source.number];
    return node->indices == added.axes ? added.body : node;
  });
  return kernel;
}

}  // namespace insitu
