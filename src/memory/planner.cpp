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

/// Schedules the kernels whose results are numbered `first` or higher.
void schedule_kernels(const Graph& graph, const Target& target, size_t first,
                      KernelPlans& kernels) {
  kernels.resize(graph.values.size());
  Estimator estimate = [&](const Index& size) { return graph.typical(size); };
  // Without stages a schedule names axes only by position, so equal kernels can share one.
  std::unordered_map<std::string, Schedule> known;
  for_each_node(graph.body, [&](const Node& node) {
    const Kernel* kernel = node.kernel();
    if (kernel == nullptr || static_cast<size_t>(node.results[0].number) < first) return;
    Schedule& schedule = kernels[node.results[0]].schedule;
    if (!kernel->locals.empty()) {
      schedule = choose_schedule(*kernel, target, estimate);
      return;
    }
    auto [entry, is_new] = known.try_emplace(to_string(*kernel));
    if (is_new) entry->second = choose_schedule(*kernel, target, estimate);
    schedule = entry->second;
  });
}

/// A graph in one order, with its reuse chosen.
struct Draft {
  Draft(Graph graph, KernelPlans kernels, const Target& target, const PlanOptions& options)
      : plan{.graph = std::move(graph), .kernels = std::move(kernels)} {
    size_t written = plan.graph.values.size();
    memory::add_boundary_copies(plan.graph);
    schedule_kernels(plan.graph, target, written, plan.kernels);
    plan.decisions.resize(written);
    while (plan.decisions.size() < plan.graph.values.size()) plan.decisions.add({.added = true});
    arrangement = std::make_unique<Arrangement>(
        plan.graph, plan.kernels, Arrangement::Options{options.reorder, target.threads});
    if (options.reuse) memory::choose_reuse(*arrangement, plan.decisions);
  }

  Plan plan;
  std::unique_ptr<Arrangement> arrangement;  ///< Points into `plan`.
};

std::unique_ptr<Draft> best_draft(Graph graph, const Target& target, const PlanOptions& options) {
  KernelPlans kernels;
  schedule_kernels(graph, target, 0, kernels);
  std::vector<Order> orders;
  if (options.reorder && options.reuse) orders = memory::propose_orders(graph);
  if (orders.size() > 1 && graph.values.size() > kMostValuesToPlanEachOrder) {
    std::vector<int64_t> peaks;
    peaks.reserve(orders.size());
    for (const Order& order : orders) peaks.push_back(memory::estimate_peak(graph, order));
    memory::apply_order(graph,
                        orders[std::min_element(peaks.begin(), peaks.end()) - peaks.begin()]);
    orders.clear();
  }
  if (orders.size() <= 1) {
    return std::make_unique<Draft>(std::move(graph), std::move(kernels), target, options);
  }
  std::unique_ptr<Draft> best;
  int64_t lowest = INT64_MAX;
  for (const Order& order : orders) {
    Graph ordered = graph;
    memory::apply_order(ordered, order);
    auto draft = std::make_unique<Draft>(std::move(ordered), kernels, target, options);
    if (int64_t peak = memory::arena_peak(*draft->arrangement); peak < lowest) {
      lowest = peak;
      best = std::move(draft);
    }
  }
  return best;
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

Plan plan_memory(Graph graph, const Target& target, const PlanOptions& options) {
  std::unique_ptr<Draft> draft = best_draft(std::move(graph), target, options);
  Plan& plan = draft->plan;
  memory::assign_storages(*draft->arrangement, target.threads, options.reuse, plan);
  draft->arrangement.reset();
  if (options.reuse) require_growth_in_place(plan);
  memory::drop_idle_boundary_copies(plan);
  return std::move(plan);
}

}  // namespace insitu
