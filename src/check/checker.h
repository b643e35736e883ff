#pragma once

#include <optional>
#include <string>

#include "plan/plan.h"

namespace insitu {

/// Proves, for every size, that each read finds the value that it means and that nothing is
/// written that the program does not own. Gives the first thing that it cannot prove.
///
/// It reads only the plan, and shares no analysis with the planner. Rejecting is always safe.
std::optional<std::string> find_plan_fault(const Plan& plan);

/// Throws InternalError with that fault, if there is one.
void check_plan(const Plan& plan);

}  // namespace insitu
