#pragma once

#include <functional>
#include <optional>

#include "plan/plan.h"
#include "transform/optimize.h"

namespace insitu {

/// Runs the passes with these options, and plans the result.
using Planner = std::function<Plan(Graph, const OptimizeOptions&)>;

/// Plans with more and more time given up for memory, and gives the first plan whose arena takes at
/// most `limit` bytes with every size at its bound. If none does, throws an Error that gives the
/// least that would do and the place of that plan's peak.
Plan plan_within(int64_t limit, const Graph& graph, const OptimizeOptions& options,
                 const Planner& planner);

/// The most threads whose scratch leaves the plan's arena within the limit, if there is one.
int64_t most_threads_within(std::optional<int64_t> limit, const Plan& plan);

}  // namespace insitu
