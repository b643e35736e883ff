#include "memory/timeline.h"

#include <algorithm>

#include "graph/mutation.h"

namespace insitu::memory {

Interval Interval::hull(const Interval& other) const {
  if (empty() || other.empty()) return empty() ? other : *this;
  return {std::min(first, other.first), std::max(last, other.last)};
}

Timeline::Timeline(const Graph& graph, const IdVector<ValueId, KernelPlan>& kernels,
                   const SizeFacts& facts)
    : graph_(graph),
      kernels_(kernels),
      facts_(facts),
      lives_(graph.values.size()),
      scope_of_(graph.values.size(), 0) {
  walk(graph.body, nullptr);
  // State must outlast every step that can fail, so that a failed call leaves it whole.
  for (const Carry& carry : graph.carried) {
    if (is_mutated(graph, carry)) continue;
    lives_[graph.body.parameters[carry.input]].reads.push_back({last_failure_ + 1});
  }
  for (ValueId value : graph.values.ids()) {
    Life& life = lives_[value];
    life.scope = scopes_[scope_of_[value]].when;
    std::stable_sort(life.reads.begin(), life.reads.end(),
                     [](const Read& a, const Read& b) { return a.time < b.time; });
  }
}

Time Timeline::tick(std::optional<Step> step) {
  steps_.push_back(std::move(step));
  scope_at_.push_back(current_);
  return length() - 1;
}

int Timeline::walk(const Block& block, const Node* owner) {
  const auto* loop = owner != nullptr ? std::get_if<Loop>(&owner->op) : nullptr;
  int scope = static_cast<int>(scopes_.size());
  scopes_.push_back({.parent = current_, .is_loop = loop != nullptr, .node = owner});
  closing_reads_.emplace_back();
  current_ = scope;
  Time start = tick();
  scopes_[scope].when.first = start;
  if (loop != nullptr) {
    late_sizes_[loop->trip.name()] = {start, scope};
    closing_reads_[scope].emplace_back(owner->operands[0], owner);
  }
  for (ValueId parameter : block.parameters) define(parameter, {start, start});
  for (const Node& node : block.nodes) {
    add_node(node);
    if (owner == nullptr && !graph_.carried.empty() && can_fail(graph_, node, facts_)) {
      last_failure_ = length() - 1;
    }
  }
  for (ValueId result : block.results) read(result, {length(), owner});
  close_scope();
  return scope;
}

void Timeline::close_scope() {
  Time end = tick();
  scopes_[current_].when.last = end;
  for (const auto& [value, node] : closing_reads_[current_]) {
    lives_[value].reads.push_back({end, node});
  }
  current_ = scopes_[current_].parent;
}

void Timeline::add_node(const Node& node) {
  Time start = length();
  std::vector<Step> steps;
  if (node.kernel() != nullptr) {
    steps = steps_of_kernel(graph_, node, [&](size_t piece, size_t axis) {
      return kernels_[node.results[0]].schedule->cuts(piece, axis);
    });
  } else if (std::holds_alternative<BuiltinCall>(node.op)) {
    steps.push_back(step_of_builtin(graph_, node));
  }
  for (Step& step : steps) {
    for (const Access& access : step.reads) read(access.value, {length(), &node, true});
    tick(std::move(step));
  }
  if (steps.empty()) tick();
  for (ValueId operand : node.operands) {
    // An operand that no step loads still needs a place.
    const auto& reads = lives_[operand].reads;
    if (reads.empty() || reads.back().time < start) read(operand, {start, &node, !steps.empty()});
  }
  if (const auto* bind = std::get_if<BindSize>(&node.op)) {
    late_sizes_[bind->size.name()] = {start, current_};
  }
  add_blocks(node);
  for (ValueId result : node.results) define(result, {start, length() - 1});
  if (!std::holds_alternative<UnknownCall>(node.op)) return;
  for (const ValueIds* values : {&node.operands, &node.results}) {
    for (ValueId value : *values) closing_reads_[scope_of_[value]].emplace_back(value, &node);
  }
}

void Timeline::add_blocks(const Node& node) {
  int previous = -1;
  for (const Block* block : node.blocks()) {
    int scope = walk(*block, &node);
    if (previous >= 0) scopes_[previous].alternative = scope;
    previous = scope;
  }
  if (previous >= 0) tick();
}

void Timeline::define(ValueId value, Interval writing) {
  lives_[value].writing = writing;
  scope_of_[value] = current_;
}

void Timeline::read(ValueId value, const Read& read) {
  Life& life = lives_[value];
  if (life.writing.empty()) life.writing = {0, 0};  // A constant.
  if (!life.reads.empty() && life.reads.back().time == read.time) return;
  life.reads.push_back(read);
  int outermost_loop = -1;
  for (int scope = current_; scope > scope_of_[value]; scope = scopes_[scope].parent) {
    if (scopes_[scope].is_loop) outermost_loop = scope;
  }
  if (outermost_loop >= 0) closing_reads_[outermost_loop].emplace_back(value, read.node);
}

std::vector<Read> Timeline::reads_after(ValueId value, Time time, size_t most) const {
  const auto& reads = lives_[value].reads;
  auto first_after = [&](Time limit) {
    return std::upper_bound(reads.begin(), reads.end(), limit,
                            [](Time t, const Read& read) { return t < read.time; });
  };
  std::vector<Read> found;
  for (auto next = first_after(time); next != reads.end() && found.size() < most;) {
    int scope = scope_at_[time];
    for (; scope >= 0; scope = scopes_[scope].parent) {
      int other = scopes_[scope].alternative;
      if (other >= 0 && scopes_[other].when.contains({next->time, next->time})) break;
    }
    if (scope >= 0) {
      next = first_after(scopes_[scopes_[scope].alternative].when.last);
    } else {
      found.push_back(*next++);
    }
  }
  return found;
}

bool Timeline::is_known_during(const Index& index, const Interval& when) const {
  if (late_sizes_.empty()) return true;
  Indices sizes;
  collect_sizes(index, sizes);
  return std::all_of(sizes.begin(), sizes.end(), [&](const Index& size) {
    auto found = late_sizes_.find(size.name());
    if (found == late_sizes_.end()) return true;
    auto [bound_at, scope] = found->second;
    return Interval{bound_at + 1, scopes_[scope].when.last}.contains(when);
  });
}

}  // namespace insitu::memory
