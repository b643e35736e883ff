#pragma once

#include "plan/plan.h"

namespace insitu {

struct PlanOptions {
  bool reuse = true;    ///< Off: a buffer of its own for every value.
  bool reorder = true;  ///< Off: nodes run in the order written.
};

/// Decides where every value lives. This is the one phase in which aliases arise.
Plan plan_memory(Graph graph, const Target& target, const PlanOptions& options);

}  // namespace insitu
