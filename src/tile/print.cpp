#include <fmt/core.h>

#include <map>
#include <set>

#include "tile/assignments.h"
#include "tile/program.h"

namespace insitu::tile {
namespace {

std::string spell_positions(const std::vector<size_t>& positions) {
  return to_string(Indices(positions.begin(), positions.end()));
}

std::string spell_nest(const LoopNest& nest) {
  if (nest.lanes == 1) return "scalar";
  std::string text =
      fmt::format("{} x {} vectors of {} along {}", nest.row_count, nest.vectors, nest.lanes,
                  nest.columns.empty() ? "the reduction" : spell_positions(nest.columns));
  if (!nest.rows.empty()) text += ", rows " + spell_positions(nest.rows);
  if (nest.last_rows == LastRows::Shorter) text += ", the last tiles shorter";
  if (!nest.unrolled.empty()) text += ", unrolled " + spell_positions(nest.unrolled);
  if (nest.has_passes) text += ", passes " + spell_positions(nest.outer);
  if (nest.transposes) text += ", transposing";
  if (!nest.instruction.empty()) text += ", " + nest.instruction;
  if (nest.panel != 0) text += fmt::format(", panels of {}", nest.panel);
  for (size_t operand : nest.streamed) text += fmt::format(", streaming in{}", operand);
  for (const Prefetch& each : nest.prefetches) text += fmt::format(", fetching in{}", each.operand);
  return nest.prefetch ? text + ", prefetch" : text;
}

class ProgramPrinter {
 public:
  ProgramPrinter(const Schedule& schedule, size_t piece)
      : kernel_(schedule.kernel), piece_(kernel_.pieces[piece]), program_(schedule.pieces[piece]) {}

  std::string print() {
    std::string loops;
    for (const Index& counter : program_.counters) {
      std::string name = declare(counter, fmt::format("t{}", names_.size()));
      loops += fmt::format("{}{} < {}", loops.empty() ? "" : ", ", name, spell(counter.extent()));
    }
    line(loops.empty() ? "in one tile:" : fmt::format("for {}, on any thread:", loops));
    for (const Statement& statement : program_.body) {
      if (const auto* loop = std::get_if<SlidingLoop>(&statement.op)) declare(loop->position, "p");
      if (const auto* loop = std::get_if<ChunkLoop>(&statement.op)) declare(loop->counter, "c");
    }
    ++depth_;
    for (size_t i = 0; i < program_.buffers.size(); ++i) {
      const auto& buffer = program_.buffers[i];
      if (!buffer) continue;
      line(fmt::format("scratch local{}: {}{} at {}, strides {}", i,
                       to_string(kernel_.locals[i].body.dtype()), spell(buffer->window),
                       spell(buffer->offset), to_string(buffer->strides)));
    }
    --depth_;
    block(program_.body);
    return std::move(text_);
  }

 private:
  std::string declare(const Index& axis, const std::string& name) {
    return names_[axis.as_atom()->id] = name;
  }

  std::string spell(const Index& index) const {
    return to_string(index, [&](const AtomNode& axis) {
      auto found = names_.find(axis.id);
      return found == names_.end() ? "?" : found->second;
    });
  }

  /// "[0:1, 8 * t0:+8]": from an origin, up to an end or for so many more.
  std::string spell(const Box& box) const {
    std::string text;
    for (const auto& [origin, extent] : box) {
      text += fmt::format("{}{}:{}{}", text.empty() ? "" : ", ", spell(origin),
                          origin == 0 ? "" : "+", spell(extent));
    }
    return "[" + text + "]";
  }

  std::string spell(const std::vector<Bounds>& bounds) const {
    std::string text;
    for (const auto& [low, high] : bounds)
      text += fmt::format("{}{}:{}", text.empty() ? "" : ", ", spell(low), spell(high));
    return "[" + text + "]";
  }

  void line(const std::string& text) { text_ += std::string(2 * depth_, ' ') + text + "\n"; }

  void block(const Statements& statements) {
    ++depth_;
    for (const Statement& statement : statements)
      std::visit([this](const auto& op) { print(op); }, statement.op);
    --depth_;
  }

  void print(const Compute& compute) {
    bool is_result = compute.destination == Source::result();
    std::string name = is_result ? "out" : fmt::format("local{}", compute.destination.number);
    std::string head = compute.kept ? "unless kept: " : "";
    if (sliding_ != nullptr && compute.lead < sliding_->lead)
      head = fmt::format("from p = {}: ", spell(last_position() - compute.lead));
    if (compute.slide) {
      head += fmt::format("slide {} by {} along [{}], ", name, spell(compute.slide->step),
                          compute.slide->dimension);
    }
    head += fmt::format("compute {}{}", name, spell(compute.box));
    const Indices& axes = is_result ? piece_.axes : kernel_.locals[compute.destination.number].axes;
    if (compute.leaves.size() == 1 && compute.leaves[0].bounds == bounds_of(axes)) {
      line(head + ": " + spell_nest(compute.leaves[0].nest));
      return;
    }
    line(head + ":");
    for (const Leaf& leaf : compute.leaves) {
      line(fmt::format("  within {}: {}", spell(leaf.bounds),
                       leaf.side == Leaf::Side::Padding ? "padding" : spell_nest(leaf.nest)));
    }
  }

  void print(const Accumulate& step) {
    std::string head = fmt::format("accumulate local{}", step.stage);
    if (step.scale) head += fmt::format(", scaled by local{}", step.scale->source.number);
    if (step.correction) head += fmt::format(", with its correction in local{}", *step.correction);
    line(head + ": " + spell_nest(step.nest));
  }

  Index last_position() const { return program_.counters.back() + sliding_->lead; }

  void print(const SlidingLoop& loop) {
    sliding_ = &loop;
    line(fmt::format("for p = {}, or from {} on unless the thread ran the tile before:",
                     spell(last_position()), spell(program_.counters.back())));
    block(loop.body);
    sliding_ = nullptr;
  }

  void print(const ChunkLoop& loop) {
    line(fmt::format("for c < {}, {} of {} steps at a time, in order:",
                     spell(loop.counter.extent()), loop.size, spell(loop.total)));
    if (loop.skip)
      line(fmt::format("  skip the chunk if all of local{} is masked", loop.skip->powers));
    block(loop.body);
  }

  const Kernel& kernel_;
  const Piece& piece_;
  const Program& program_;
  const SlidingLoop* sliding_ = nullptr;
  std::map<int64_t, std::string> names_;
  size_t depth_ = 1;
  std::string text_;
};

/// Gives a name to each long formula for a tile's extent, which every window would repeat.
std::string with_named_extents(std::string text, const Schedule& schedule) {
  constexpr size_t kLongestUnnamed = 48;
  std::set<std::string> formulas;
  for (const Program& program : schedule.pieces) {
    for (const auto& [origin, extent] : program.tile()) {
      if (origin != 0 && extent.terms().size() == 1)
        formulas.insert(to_string(Index(extent.terms()[0].atoms.back())));
    }
  }
  std::string names;
  int number = 0;
  for (const std::string& formula : formulas) {
    if (formula.size() <= kLongestUnnamed) continue;
    const std::string name = fmt::format("e{}", number++);
    for (const std::string& each : {"(" + formula + ")", formula}) {
      for (size_t at = text.find(each); at != std::string::npos; at = text.find(each, at))
        text.replace(at, each.size(), name);
    }
    names += fmt::format("  where {} = {}\n", name, formula);
  }
  return text + names;
}

}  // namespace

std::string to_string(const Schedule& schedule) {
  std::string text = fmt::format("tiles, with {} bytes of scratch for each thread\n",
                                 to_string(schedule.scratch_bytes));
  for (size_t piece = 0; piece < schedule.pieces.size(); ++piece)
    text += ProgramPrinter(schedule, piece).print();
  return to_string(schedule.kernel) + with_named_extents(text, schedule);
}

}  // namespace insitu::tile
