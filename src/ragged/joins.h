#pragma once

#include <functional>

#include "plan/plan.h"
#include "schedule/schedule.h"

namespace insitu {

/// Gives each kernel of a finished plan its Join, or the reason that it has none.
///
/// A joined schedule must reduce in the order of the call's own, so that a call gets the same bits
/// alone and in any batch. It must also be one that `is_proved`.
void find_joins(Plan& plan, const Target& target,
                const std::function<bool(const tile::Schedule&)>& is_proved);

}  // namespace insitu
