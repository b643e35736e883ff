#pragma once

#include "plan/plan.h"

namespace insitu {

/// Proves of each Join that a row of the joined kernel is computed from that row and from constants
/// alone, by the very operations of the call's own kernel, and in the same order.
///
/// Throws InternalError otherwise. It shares no analysis with `find_joins`.
void check_joins(const Plan& plan);

}  // namespace insitu
