#include <algorithm>

#include "partition/groups.h"
#include "partition/live_bytes.h"
#include "partition/recompute.h"
#include "partition/split_channels.h"

namespace insitu {
namespace {

constexpr size_t kMostStagesAtPeak = 24;
/// Computing a value again must save this share of the peak.
constexpr double kLeastSavingToRecompute = 0.1;
/// A join for memory saves at least this share of the peak. For each share that it saves, it may
/// cost so much of that share of the time.
constexpr double kLeastSaving = 0.03;
constexpr double kTimeForMemory = 0.5;
/// The same for smaller tiles, which take longer than the cost model foresees.
constexpr double kTimeForScratch = 0.35;
/// The share of the estimated peak from which a step may turn out to be the real one.
constexpr double kNearPeak = 0.85;
constexpr int kMostMemoryRounds = 48;
/// Working memory that is not worth any time, in memory units.
constexpr double kNegligibleUnits = 2;

/// Each way to lower the peak returns whether it has changed the block.
class PeakLowerer {
 public:
  PeakLowerer(Groups& groups, double weight)
      : groups_(groups), editor_(groups.editor), block_(groups.block), weight_(weight) {}

  void run() {
    for (int round = 0; round < kMostMemoryRounds * std::min(weight_, 4.0); ++round) {
      LiveBytes live = live_bytes();
      if (live.peak() * weight_ < kNegligibleUnits * machine::memory_unit(groups_.target)) break;
      if (recompute_one(live) || join_one(live) || split_one(live) || shrink_at_peak(live))
        continue;
      shrink_near_peak(live);
      break;
    }
  }

 private:
  LiveBytes live_bytes() {
    return {editor_, block_,
            [&](const Node& node) -> const Forecast& { return groups_.forecast_of(node); }};
  }

  double bytes_of(ValueId value) const { return static_cast<double>(groups_.bytes_of(value)); }

  /// What a change to memory is worth, less the cycles that it adds, as a share of the block's
  /// time.
  double merit_of(const LiveBytes& before, const LiveBytes& after, double time_for_memory,
                  double added_cycles) const {
    // Where other steps are as high, as in a stack of equal layers, each needs such a change.
    double goal = before.peak() * (1 - kLeastSaving);
    size_t highs = before.steps_above(goal);
    if (after.peak() > before.peak() || after.steps_above(goal) >= highs) return 0;
    double saving = 1 - after.peak_once_repeated(before, goal) / before.peak();
    return saving * time_for_memory * weight_ -
           added_cycles / groups_.total_cycles() * static_cast<double>(highs);
  }

  /// Makes the join at the peak that has the most merit.
  bool join_one(const LiveBytes& before) {
    std::optional<std::pair<ValueId, Node>> best;
    double best_merit = 0;
    for (ValueId value : before.at_peak()) {
      if (bytes_of(value) < kLeastSaving * before.peak()) continue;
      std::optional<Node> joined = groups_.try_join(value, kMostStagesAtPeak);
      if (!joined) continue;
      Forecast forecast = groups_.forecaster.of(*joined);
      Node retired{.op = Kernel{}};
      auto exchange = [&] {
        std::swap(groups_.producer_of(value), retired);
        std::swap(groups_.reader_of(value), *joined);
        std::swap(groups_.forecast_of(*joined), forecast);
      };
      exchange();
      LiveBytes after = live_bytes();
      exchange();
      double merit =
          merit_of(before, after, kTimeForMemory, forecast.cycles - groups_.cycles_apart(value));
      if (merit <= best_merit) continue;
      best_merit = merit;
      best = {value, std::move(*joined)};
    }
    if (best) groups_.commit(best->first, std::move(best->second));
    return best.has_value();
  }

  /// Halves a value at the peak by its channels, on the terms of a join.
  bool split_one(const LiveBytes& before) {
    return std::ranges::any_of(before.at_peak(), [&](ValueId value) {
      return bytes_of(value) > 2 * kLeastSaving * before.peak() && groups_.is_edge(value) &&
             try_split(before, value);
    });
  }

  bool try_split(const LiveBytes& before, ValueId value) {
    const auto first = block_.nodes.begin() + (&groups_.producer_of(value) - block_.nodes.data());
    const auto second = block_.nodes.begin() + (&groups_.reader_of(value) - block_.nodes.data());
    // Only the empty nodes that joins leave may lie between, or the operands would wait longer.
    if (!std::all_of(first + 1, second, [](const Node& node) { return node.results.empty(); }))
      return false;
    std::optional<std::vector<Node>> parts = split_channels(editor_, *first, *second);
    if (!parts) return false;
    double added_cycles = 2 * groups_.target.costs.launch_cycles - groups_.cycles_apart(value);
    double highest = 0;
    for (const Forecast* part : groups_.forecaster.of_all(*parts)) {
      added_cycles += part->cycles;
      highest = std::max(highest, part->scratch_bytes);
    }
    highest += before.at(first - block_.nodes.begin()) - groups_.forecast_of(*first).scratch_bytes +
               bytes_of(second->results[0]) - bytes_of(value) / 2;
    const double goal = before.peak() * (1 - kLeastSaving);
    const auto highs = static_cast<double>(before.steps_above(goal));
    const double worth = (1 - highest / before.peak()) * kTimeForMemory * weight_;
    if (highest > goal || added_cycles / groups_.total_cycles() * highs >= worth) return false;

    groups_.forget(value);
    second->op = std::move(parts->back().op);
    parts->pop_back();
    for (Node& part : *parts) {
      part.operands.clear();
      editor_.update_operands(part);
    }
    editor_.update_operands(*second);
    editor_.retire(*first);
    block_.nodes.insert(second, parts->begin(), parts->end());
    groups_.find_edges();
    return true;
  }

  /// Computes a value twice so that it need not wait through the peak, on the terms of a join.
  bool recompute_one(const LiveBytes& live) {
    std::optional<Recomputation> best;
    double best_merit = 0;
    for (const Recomputation& each : find_recomputations(editor_, block_, live.peak_step())) {
      // The steps at which the value is still held stay as high as they are.
      double rest = live.peak() - static_cast<double>(each.saved_bytes);
      for (size_t step = 0; step < block_.nodes.size(); ++step) {
        if (step <= each.last_early_reader || step >= each.first_late_reader)
          rest = std::max(rest, live.at(step));
      }
      double saving = 1 - rest / live.peak();
      double merit =
          saving * kTimeForMemory * weight_ -
          groups_.forecast_of(block_.nodes[each.producer]).cycles / groups_.total_cycles();
      if (saving >= kLeastSavingToRecompute && merit > best_merit)
        std::tie(best_merit, best) = std::pair(merit, each);
    }
    if (!best) return false;
    recompute(editor_, block_, *best);
    groups_.find_edges();
    return true;
  }

  /// Gives a kernel tiles with so many fewer bytes of scratch, if the change `is_worth` it. That is
  /// asked with the old forecast and the new one, while the new one is in force.
  bool shrink(Node& node, double bytes,
              const std::function<bool(const Forecast&, const Forecast&)>& is_worth) {
    if (node.kernel() == nullptr || !node.kernel()->is_plain()) return false;
    const Forecast old = groups_.forecast_of(node);
    Node tighter = node;
    // With no scratch to spare, a budget still asks for tiles that can run in waves.
    double left = old.scratch_bytes - (bytes < old.scratch_bytes ? bytes : 0);
    tighter.kernel()->scratch_budget = static_cast<int64_t>(left) / groups_.target.threads + 1;
    if (tighter.kernel()->scratch_budget == node.kernel()->scratch_budget) return false;
    Forecast& forecast = groups_.forecast_of(node) = groups_.forecaster.of(tighter);
    const bool fits = forecast.scratch_bytes <= left + static_cast<double>(groups_.target.threads);
    if (!fits || !is_worth(old, forecast)) {
      forecast = old;
      return false;
    }
    node.op = std::move(tighter.op);
    return true;
  }

  bool shrink_at_peak(const LiveBytes& before) {
    return shrink(block_.nodes[before.peak_step()], kLeastSaving * before.peak(),
                  [&](const Forecast& old, const Forecast& now) {
                    return merit_of(before, live_bytes(), kTimeForScratch,
                                    now.cycles - old.cycles) > 0;
                  });
  }

  /// The planner often does better than this estimate at its peak, so a step close behind may set
  /// the arena's size.
  void shrink_near_peak(const LiveBytes& live) {
    double near = kNearPeak * live.peak();
    double price = kTimeForScratch * weight_ * groups_.total_cycles() / live.peak();
    for (size_t step = 0; step < block_.nodes.size(); ++step) {
      Node& node = block_.nodes[step];
      if (live.at(step) <= near || node.kernel() == nullptr || !node.kernel()->is_plain()) continue;
      const double& scratch = groups_.forecast_of(node).scratch_bytes;
      const double besides = live.at(step) - scratch;
      auto is_worth = [&](const Forecast& old, const Forecast& now) {
        // The other steps that are as high each need such a change.
        auto highs = static_cast<double>(live.steps_above(besides + old.scratch_bytes - 1));
        double saved = old.scratch_bytes - now.scratch_bytes;
        return saved > 0 && (now.cycles - old.cycles) * highs < saved * price;
      };
      while (besides + scratch > near &&
             shrink(node, std::min(kLeastSaving * live.peak(), scratch / 2), is_worth)) {
      }
    }
  }

  Groups& groups_;
  Editor& editor_;
  Block& block_;
  double weight_;
};

}  // namespace

void lower_peak(Groups& groups, double weight) { PeakLowerer(groups, weight).run(); }

}  // namespace insitu
