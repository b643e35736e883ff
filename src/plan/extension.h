#pragma once

#include "plan/plan.h"

namespace insitu {

/// Whether a call only ever adds positions at the end of its state, and reads the state only after
/// it has added its own. A second call on the same state may then run one step behind the first.
/// False is always a safe answer.
bool only_extends_state(const Plan& plan);

}  // namespace insitu
