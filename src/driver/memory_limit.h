#pragma once

#include <functional>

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

}  // namespace insitu
