#pragma once

#include <functional>

#include "plan/plan.h"

namespace insitu {

struct PlanOptions {
  bool reuse = true;    ///< Off: a buffer of its own for every value.
  bool reorder = true;  ///< Off: nodes run in the order written.
  int64_t threads = 1;  ///< The count that packing is chosen for.
};

/// Gives a copy that the planner adds to this graph its schedule.
using CopyScheduler = std::function<tile::SharedSchedule(const Graph&, const Kernel&)>;

/// Decides where every value lives. This is the one phase in which aliases arise.
Plan plan_memory(Graph graph, const Schedules& schedules, const CopyScheduler& schedule_copy,
                 const PlanOptions& options);

}  // namespace insitu
