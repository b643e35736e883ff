#include "memory/planner.h"

#include <algorithm>
#include <memory>
#include <unordered_map>

#include "memory/boundary_copies.h"
#include "memory/order.h"
#include "memory/reuse.h"
#include "memory/storages.h"
#include "plan/reasons.h"

namespace insitu {
namespace {

using memory::Arrangement;
using memory::Order;
using KernelPlans = IdVector<ValueId, KernelPlan>;

/// In a larger graph an estimate picks the order, rather than a plan for each.
constexpr size_t kMostValuesToPlanEachOrder = 4'000;

/// A graph in one order, with its reuse chosen.
struct Draft {
  Plan plan;
  std::unique_ptr<Arrangement> arrangement;  ///< Points into `plan`.
};

/// Makes drafts, and keeps the one with the lowest peak.
class Drafter {
 public:
  Drafter(const Schedules& schedules, const CopyScheduler& schedule_copy,
          const PlanOptions& options)
      : schedule_copy_(schedule_copy), options_(options) {
    for (const tile::SharedSchedule& schedule : schedules) kernels_.add({schedule});
  }

  void consider(Graph graph) {
    std::vector<bool> early(graph.body.results.size());
    if (!options_.reuse || !may_copy_outputs(graph)) {
      keep_if_best(draft(std::move(graph), early));
      return;
    }
    // Copying at the end lets a value be built in its output. Where that fails, the copy is better
    // made at once, so that it keeps nothing alive.
    std::unique_ptr<Draft> late = draft(graph, early);
    for (size_t i = 0; i < early.size(); ++i) early[i] = waits_in_arena(*late, graph, i);
    keep_if_best(std::move(late));
    if (std::count(early.begin(), early.end(), true) > 0)
      keep_if_best(draft(std::move(graph), early));
  }

  std::unique_ptr<Draft> take_best() { return std::move(best_); }

 private:
  /// Whether any output would wait for the end.
  static bool may_copy_outputs(const Graph& graph) {
    const Block& body = graph.body;
    return !body.nodes.empty() && body.results != body.nodes.back().results;
  }

  static bool waits_in_arena(const Draft& draft, const Graph& written, size_t output) {
    const Arrangement& arrangement = *draft.arrangement;
    bool is_carried = std::any_of(written.carried.begin(), written.carried.end(),
                                  [&](const Carry& carry) { return carry.output == output; });
    StorageId home = arrangement.region(written.body.results[output]).storage;
    return !is_carried && arrangement.buffers()[home].is_movable;
  }

  std::unique_ptr<Draft> draft(Graph graph, const std::vector<bool>& early) {
    auto draft = std::make_unique<Draft>(Plan{.graph = std::move(graph), .kernels = kernels_});
    Plan& plan = draft->plan;
    size_t written = plan.graph.values.size();
    memory::add_boundary_copies(plan.graph, early);
    schedule_copies(plan);
    plan.decisions.resize(written);
    while (plan.decisions.size() < plan.graph.values.size()) plan.decisions.add({.added = true});
    draft->arrangement = std::make_unique<Arrangement>(
        plan.graph, plan.kernels, Arrangement::Options{options_.reorder, options_.threads});
    if (options_.reuse) memory::choose_reuse(*draft->arrangement, plan.decisions);
    return draft;
  }

  void schedule_copies(Plan& plan) {
    plan.kernels.resize(plan.graph.values.size());
    for_each_node(plan.graph.body, [&](const Node& node) {
      if (node.kernel() == nullptr || plan.kernels[node.results[0]].schedule) return;
      tile::SharedSchedule& known = copies_[identity_of(*node.kernel())];
      if (!known) known = schedule_copy_(plan.graph, *node.kernel());
      plan.kernels[node.results[0]].schedule = known;
    });
  }

  void keep_if_best(std::unique_ptr<Draft> draft) {
    if (best_ && !lowest_) lowest_ = memory::arena_peak(*best_->arrangement);
    if (best_) {
      int64_t peak = memory::arena_peak(*draft->arrangement);
      if (peak >= lowest_) return;
      lowest_ = peak;
    }
    best_ = std::move(draft);
  }

  const CopyScheduler& schedule_copy_;
  std::unordered_map<Identity, tile::SharedSchedule> copies_;
  PlanOptions options_;
  KernelPlans kernels_;
  std::unique_ptr<Draft> best_;
  std::optional<int64_t> lowest_;  ///< Worked out once there is a rival.
};

std::vector<Order> orders_to_try(const Graph& graph) {
  std::vector<Order> orders = memory::propose_orders(graph);
  if (orders.size() == 1 || graph.values.size() <= kMostValuesToPlanEachOrder) return orders;
  std::vector<int64_t> peaks;
  peaks.reserve(orders.size());
  for (const Order& order : orders) peaks.push_back(memory::estimate_peak(graph, order));
  return {orders[std::min_element(peaks.begin(), peaks.end()) - peaks.begin()]};
}

std::unique_ptr<Draft> best_draft(Graph graph, Drafter drafter, const PlanOptions& options) {
  if (options.reorder && options.reuse) {
    std::vector<Order> orders = orders_to_try(graph);
    for (size_t i = 0; i + 1 < orders.size(); ++i) {
      Graph ordered = graph;
      memory::apply_order(ordered, orders[i]);
      drafter.consider(std::move(ordered));
    }
    memory::apply_order(graph, orders.back());
  }
  drafter.consider(std::move(graph));
  return drafter.take_best();
}

/// State of a fixed size may be copied back at the end. State that grows may not: each step would
/// cost more than the last.
void require_growth_in_place(const Plan& plan) {
  const Graph& graph = plan.graph;
  for (const Carry& carry : graph.carried) {
    ValueId input = graph.body.parameters[carry.input];
    ValueId output = graph.body.results[carry.output];
    if (graph.type(input) == graph.type(output) || plan.kernels[output].erased[0]) continue;
    std::string reason = "its old elements are not kept unchanged at their old positions";
    for (const Refusal& refusal : plan.decisions[output].refusals) {
      if (refusal.cause == Refusal::Cause::Live) reason = describe_cause(plan, refusal);
    }
    fail("'{}' cannot be carried in place as '{}': {}", graph.output_names[carry.output],
         graph.values[input].name, reason);
  }
}

}  // namespace

Plan plan_memory(Graph graph, const Schedules& schedules, const CopyScheduler& schedule_copy,
                 const PlanOptions& options) {
  std::unique_ptr<Draft> draft =
      best_draft(std::move(graph), {schedules, schedule_copy, options}, options);
  Plan& plan = draft->plan;
  memory::assign_storages(*draft->arrangement, options, plan);
  draft->arrangement.reset();
  if (options.reuse) require_growth_in_place(plan);
  memory::drop_idle_boundary_copies(plan);
  return std::move(plan);
}

}  // namespace insitu
