#include "memory/reuse.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "memory/hazards.h"
#include "memory/links.h"

namespace insitu::memory {
namespace {

using Cause = Refusal::Cause;
using Reuse = Refusal::Reuse;

constexpr size_t kMostCandidates = 8;

/// A read whose bytes a result might take over.
struct Candidate {
  Time time = 0;
  const Access* read = nullptr;
};

/// Which peak a move may not raise.
enum class Limit : uint8_t { None, Nearby, Overall };

class Chooser {
 public:
  Chooser(Arrangement& arrangement, IdVector<ValueId, Decision>& decisions)
      : arrangement_(arrangement),
        graph_(arrangement.graph()),
        timeline_(arrangement.timeline()),
        decisions_(decisions) {
    for (Time time = 0; time < timeline_.length(); ++time) {
      const Step* step = timeline_.step(time);
      if (step == nullptr || step->is_builtin) continue;
      if (step->piece == 0) results_.push_back(step->write.value);
      if (step->is_copy && !step->node->is_kept()) copies_.push_back(time);
    }
  }

  void run() {
    for (const Carry& carry : graph_.carried) keep_in_state(carry);
    for (ValueId result : results_) try_view(result);
    std::vector<std::pair<ValueId, std::vector<Candidate>>> deferred;
    for (ValueId result : results_) deferred.emplace_back(result, try_free_overwrite(result));
    place_whole_copies(Limit::Nearby);
    for (const auto& family : families()) place_family(family);
    for (const auto& [result, candidates] : deferred) try_costly_overwrites(result, candidates);
    for (auto time = copies_.rbegin(); time != copies_.rend(); ++time) {
      if (too_costly_.contains(*time)) try_placement(*time, Limit::Overall);
    }
    record_choices();
  }

 private:
  struct Choice {
    size_t move = 0;  ///< Its position among the arrangement's moves.
    ValueId Decision::* kind = nullptr;
    ValueId subject;
    ValueId other;
  };

  const Step& step_at(Time time) const { return *timeline_.step(time); }
  Interval writing(ValueId value) const { return timeline_.life(value).writing; }
  const Buffer& buffer_of(ValueId value) const {
    return arrangement_.buffers()[arrangement_.region(value).storage];
  }

  bool is_all_erased(ValueId result) const {
    const auto& writes = buffer_of(result).writes;
    return writes.lower_bound(writing(result).first) == writes.upper_bound(writing(result).last);
  }

  bool writes_whole_result(const Step& step) const {
    return product(extents_of(step.axes)) == graph_.type(step.write.value).element_count();
  }

  bool have_equal_counts(ValueId a, ValueId b) const {
    return graph_.type(a).element_count() == graph_.type(b).element_count();
  }

  void undo(size_t count) {
    arrangement_.undo(count);
    while (!choices_.empty() && choices_.back().move >= count) choices_.pop_back();
  }

  std::optional<Refusal> attempt(const Link& link, Limit limit, Choice choice) {
    Interval when = arrangement_.buffers()[link.from.storage].span.hull(
        arrangement_.buffers()[link.to.storage].span);
    const Profile& profile = arrangement_.profile();
    int64_t before = limit == Limit::Nearby ? profile.peak(when) : profile.peak();
    choice.move = arrangement_.move_count();
    if (auto refusal = arrangement_.move(link)) return refusal;
    if (limit != Limit::None && profile.peak(when) > before) {
      undo(choice.move);
      return Refusal{.cause = Cause::Peak};
    }
    choices_.push_back(choice);
    return std::nullopt;
  }

  void refuse(ValueId subject, Reuse reuse, ValueId other, Refusal refusal) {
    auto& refusals = decisions_[subject].refusals;
    refusal.reuse = reuse;
    refusal.other = other;
    bool is_known = std::any_of(refusals.begin(), refusals.end(), [&](const Refusal& known) {
      return known.reuse == reuse && known.other == other && known.cause == refusal.cause;
    });
    if (!is_known && refusals.size() < 2 * kMostCandidates) refusals.push_back(std::move(refusal));
  }

  /// Lays the copy's result over its source.
  std::optional<Refusal> follow_source(Time time, Limit limit) {
    const Step& step = step_at(time);
    auto link = link_whole_result(arrangement_, step, step.reads[0]);
    if (!link) link = link_points(arrangement_, step, step.reads[0]);
    if (!link) return Refusal{.cause = Cause::NoStrides};
    return attempt(*link, limit, {0, &Decision::view_of, step.write.value, step.reads[0].value});
  }

  // Carried state.

  /// Appends the copies that bring `input` into `value`, earliest first.
  bool find_copies(ValueId input, ValueId value, std::set<ValueId>& seen, std::vector<Time>& path) {
    constexpr size_t kMostVisited = 256;
    if (value == input) return true;
    if (seen.size() > kMostVisited || !seen.insert(value).second) return false;
    for (Time time = writing(value).first; time <= writing(value).last; ++time) {
      const Step* step = timeline_.step(time);
      if (step == nullptr) break;
      if (step->is_copy && find_copies(input, step->reads[0].value, seen, path)) {
        path.push_back(time);
        return true;
      }
    }
    return false;
  }

  /// This precedes views, since the state's strides decide which are possible.
  void keep_in_state(const Carry& carry) {
    std::set<ValueId> seen;
    std::vector<Time> path;
    ValueId output = graph_.body.results[carry.output];
    if (!find_copies(graph_.body.parameters[carry.input], output, seen, path)) return;
    size_t mark = arrangement_.move_count();
    for (Time time : path) {
      if (arrangement_.is_erased(time)) continue;
      if (auto refusal = follow_source(time, Limit::None)) {
        refuse(output, Reuse::Overwrite, graph_.body.parameters[carry.input], *refusal);
        undo(mark);
        return;
      }
    }
  }

  // Views.

  void try_view(ValueId result) {
    Interval when = writing(result);
    for (Time time = when.first; time <= when.last; ++time) {
      if (!step_at(time).is_copy) return;
    }
    const Step& step = step_at(when.first);
    if (step.node->is_kept() || arrangement_.is_slot(result) || is_all_erased(result)) return;
    for (Time time = when.first; time <= when.last; ++time) {
      if (&buffer_of(step_at(time).reads[0].value) != &buffer_of(step.reads[0].value)) return;
    }
    size_t mark = arrangement_.move_count();
    auto refusal = follow_source(when.first, Limit::None);
    if (!refusal && !is_all_erased(result)) undo(mark);
    if (refusal && when.first == when.last) {
      refuse(result, Reuse::View, step.reads[0].value, *refusal);
    }
  }

  // In-place writes.

  std::vector<Link> links_of(const Candidate& candidate) const {
    const Step& step = step_at(candidate.time);
    const Access& read = *candidate.read;
    std::vector<Link> links;
    auto add = [&](std::optional<Link> link) {
      if (link) links.push_back(std::move(*link));
    };
    if (read.staged) {
      add(link_alike(arrangement_, step.write.value, read.value));
      add(link_rows(arrangement_, step, read, false));
      add(link_rows(arrangement_, step, read, true));
    } else {
      bool is_part = step.node->kernel()->pieces.size() > 1 && !writes_whole_result(step);
      if (is_part && have_equal_counts(step.write.value, read.value)) {
        add(link_whole_result(arrangement_, step, read));
      } else {
        add(link_points(arrangement_, step, read));
      }
      if (links.empty()) add(link_alike(arrangement_, step.write.value, read.value));
    }
    std::erase_if(links, [](const Link& link) {  // A broadcast operand is no candidate.
      return make_byte_set(0, link.width, link.extents, link.to.strides).repeats;
    });
    return links;
  }

  /// The one asked for comes first, then the oldest buffer, so that long chains stay together.
  std::vector<Candidate> candidates_of(ValueId result) const {
    std::vector<Candidate> candidates;
    const Node& node = *step_at(writing(result).first).node;
    if (node.is_kept() || is_all_erased(result)) return candidates;
    for (Time time = writing(result).first; time <= writing(result).last; ++time) {
      const Step& step = step_at(time);
      bool is_update = node.kernel()->pieces.size() > 1 && writes_whole_result(step);
      if (step.is_copy && !is_update) continue;
      for (const Access& read : step.reads) {
        bool is_new = std::none_of(candidates.begin(), candidates.end(), [&](const Candidate& c) {
          return c.read->value == read.value && c.read->staged == read.staged &&
                 std::ranges::equal(c.read->ties | std::views::values,
                                    read.ties | std::views::values);
        });
        bool is_weight = read.staged && graph_.values[read.value].constant;
        if (is_new && !is_weight && candidates.size() < 4 * kMostCandidates) {
          candidates.push_back({time, &read});
        }
      }
    }
    auto rank = [&](const Candidate& c) {
      const Buffer& buffer = buffer_of(c.read->value);
      return std::tuple(node.requested_destination != c.read->value, !buffer.is_writable,
                        buffer.span.first);
    };
    std::stable_sort(candidates.begin(), candidates.end(),
                     [&](const Candidate& a, const Candidate& b) { return rank(a) < rank(b); });
    candidates.resize(std::min(candidates.size(), kMostCandidates));
    return candidates;
  }

  /// A concat's result may yet turn out to be a view of a larger one.
  bool is_joined(const Buffer& buffer) const {
    const Step* step = timeline_.step(writing(buffer.members.front()).first);
    return step != nullptr && step->node->kernel() != nullptr &&
           step->node->kernel()->pieces.size() > 1 && !writes_whole_result(*step);
  }

  /// Overwrites an operand that fills a buffer of the result's size, which costs nothing and leaves
  /// the two free to move together. Returns the candidates that can only be judged later.
  std::vector<Candidate> try_free_overwrite(ValueId result) {
    std::vector<Candidate> deferred;
    for (const Candidate& candidate : candidates_of(result)) {
      ValueId operand = candidate.read->value;
      auto links = links_of(candidate);
      if (links.empty()) continue;
      if (!buffer_of(operand).is_writable) {
        if (!have_equal_counts(result, operand)) continue;
        refuse(result, Reuse::Overwrite, operand, {.cause = Cause::NotOwned});
        if (auto later = find_later_read(arrangement_, operand, writing(result).last)) {
          refuse(result, Reuse::Overwrite, operand, *later);
        }
        continue;
      }
      bool may_work = false;
      for (const Link& link : links) {
        bool is_free = arrangement_.can_move(link.reversed()) && !is_joined(buffer_of(operand));
        size_t mark = arrangement_.move_count();
        auto refusal = attempt(link, Limit::None, {0, &Decision::overwrites, result, operand});
        if (!refusal && is_free) return {};
        undo(mark);
        if (refusal && refusal->witness.valid() && refusal->cause != Cause::Slow) {
          refuse(result, Reuse::Overwrite, operand, *refusal);
        } else {
          may_work = true;
        }
      }
      if (may_work) deferred.push_back(candidate);
    }
    return deferred;
  }

  /// Each piece may overwrite an operand of its own.
  void try_costly_overwrites(ValueId result, const std::vector<Candidate>& candidates) {
    std::set<Time> done;
    for (const Candidate& candidate : candidates) {
      if (done.contains(candidate.time) || arrangement_.is_erased(candidate.time)) continue;
      auto refusal = try_either_way(result, candidate);
      ValueId operand = candidate.read->value;
      if (!refusal) {
        done.insert(candidate.time);
      } else if (refusal->witness.valid() || have_equal_counts(result, operand)) {
        refuse(result, Reuse::Overwrite, operand, *refusal);
      }
    }
  }

  std::optional<Refusal> try_either_way(ValueId result, const Candidate& candidate) {
    Choice choice{0, &Decision::overwrites, result, candidate.read->value};
    Refusal plainest{.cause = Cause::Settled};
    for (const Link& link : links_of(candidate)) {
      for (const Link& way : {link, link.reversed()}) {
        bool moves_operand = way.from.storage != link.from.storage;
        auto refusal = attempt(way, Limit::Nearby, choice);
        if (!refusal && moves_operand) {
          choices_.push_back({choices_.back().move, &Decision::placed_in, choice.other, result});
        }
        if (!refusal) return std::nullopt;
        if (refusal->cause < plainest.cause) plainest = *refusal;
      }
    }
    return plainest;
  }

  // Placement.

  void try_placement(Time time, Limit limit) {
    if (arrangement_.is_erased(time)) return;
    const Step& step = step_at(time);
    ValueId source = step.reads[0].value;
    ValueId result = step.write.value;
    Refusal refusal{.cause = Cause::NoStrides};
    if (auto link = link_points(arrangement_, step, step.reads[0])) {
      auto placed = attempt(link->reversed(), limit, {0, &Decision::placed_in, source, result});
      if (!placed) return;
      refusal = *placed;
    }
    bool too_costly = refusal.cause == Cause::Peak;
    if (buffer_of(result).is_movable && (step.piece < kMostCandidates)) {
      auto followed = follow_source(time, limit);
      if (!followed) return;
      too_costly |= followed->cause == Cause::Peak;
    }
    if (too_costly) too_costly_.insert(time);
    placement_refusals_[time] = std::move(refusal);
  }

  void place_whole_copies(Limit limit) {
    for (auto time = copies_.rbegin(); time != copies_.rend(); ++time) {
      if (writes_whole_result(step_at(*time))) try_placement(*time, limit);
    }
  }

  /// The copies into parts of a result, grouped by the buffers that they share, latest first.
  std::vector<std::vector<Time>> families() const {
    std::map<StorageId, StorageId> parents;
    auto root_of = [&](ValueId value) {
      StorageId start = arrangement_.region(value).storage;
      StorageId root = start;
      for (auto up = parents.find(root); up != parents.end(); up = parents.find(root)) {
        root = up->second;
      }
      while (start != root) start = std::exchange(parents[start], root);
      return root;
    };
    std::vector<Time> parts;
    for (auto time = copies_.rbegin(); time != copies_.rend(); ++time) {
      const Step& step = step_at(*time);
      if (arrangement_.is_erased(*time) || writes_whole_result(step)) continue;
      parts.push_back(*time);
      StorageId source = root_of(step.reads[0].value);
      StorageId result = root_of(step.write.value);
      if (source != result && buffer_of(step.reads[0].value).is_movable) parents[source] = result;
    }
    std::vector<std::vector<Time>> families;
    std::map<StorageId, size_t> positions;
    for (Time time : parts) {
      auto [entry, is_new] = positions.emplace(root_of(step_at(time).write.value), families.size());
      if (is_new) families.emplace_back();
      families[entry->second].push_back(time);
    }
    return families;
  }

  /// Nested concats only pay once all are placed, whereas a part that is made long before the
  /// others is better copied. So this weighs placing all against placing each that pays by itself.
  void place_family(const std::vector<Time>& family) {
    Interval when;
    for (Time time : family) {
      for (ValueId value : {step_at(time).write.value, step_at(time).reads[0].value}) {
        if (buffer_of(value).is_movable) when = when.hull(buffer_of(value).span);
      }
    }
    size_t mark = arrangement_.move_count();
    auto place = [&](Limit limit) {
      undo(mark);
      for (Time time : family) try_placement(time, limit);
      return when.empty() ? 0 : arrangement_.profile().peak(when);
    };
    int64_t one_by_one = place(Limit::Nearby);
    bool any_too_costly = std::any_of(family.begin(), family.end(),
                                      [&](Time time) { return too_costly_.contains(time); });
    if (any_too_costly && place(Limit::None) > one_by_one) place(Limit::Nearby);
  }

  void record_choices() {
    for (const Choice& choice : choices_) {
      Decision& decision = decisions_[choice.subject];
      bool is_update = choice.kind == &Decision::view_of && !is_all_erased(choice.subject);
      decision.*(is_update ? &Decision::overwrites : choice.kind) = choice.other;
    }
    for (const auto& [time, refusal] : placement_refusals_) {
      const Step& step = step_at(time);
      ValueId source = step.reads[0].value;
      bool is_view_at_heart =
          step.node->kernel()->is_plain() && !decisions_[step.write.value].added;
      if (!arrangement_.is_erased(time) && !is_view_at_heart && !graph_.values[source].constant) {
        refuse(source, Reuse::Place, step.write.value, refusal);
      }
    }
    for (ValueId result : results_) {
      Decision& decision = decisions_[result];
      std::erase_if(decision.refusals, [&](const Refusal& refusal) {
        if (refusal.reuse == Reuse::Place) return false;
        return is_all_erased(result) || refusal.other == decision.overwrites;
      });
    }
  }

  Arrangement& arrangement_;
  const Graph& graph_;
  const Timeline& timeline_;
  IdVector<ValueId, Decision>& decisions_;
  ValueIds results_;  ///< Of the kernels, in order.
  std::vector<Time> copies_;
  std::vector<Choice> choices_;
  std::set<Time> too_costly_;
  std::map<Time, Refusal> placement_refusals_;
};

}  // namespace

void choose_reuse(Arrangement& arrangement, IdVector<ValueId, Decision>& decisions) {
  Chooser(arrangement, decisions).run();
}

}  // namespace insitu::memory
