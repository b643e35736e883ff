#pragma once

#include "memory/arrangement.h"
#include "memory/planner.h"

namespace insitu::memory {

/// Turns the arrangement of `plan.graph` into the plan's storages, regions, erased pieces, scratch
/// and constants. Without reuse, no two temporaries have the same bytes, even at different times.
///
/// The arena is packed at typical sizes. What is kept is only which storage lies below which, among
/// those that are alive together, so they are disjoint at every size.
void assign_storages(const Arrangement& arrangement, const PlanOptions& options, Plan& plan);

/// The peak of live bytes that the arena would have, at typical sizes.
int64_t arena_peak(const Arrangement& arrangement);

}  // namespace insitu::memory
