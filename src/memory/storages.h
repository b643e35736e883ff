#pragma once

#include "memory/arrangement.h"

namespace insitu::memory {

/// Turns the arrangement of `plan.graph` into the plan's storages, regions, erased pieces, scratch
/// and constants. Without `share`, no two temporaries have the same bytes, even at different times.
///
/// The arena is packed at typical sizes. What is kept is only which storage lies below which, among
/// those that are alive together, so they are disjoint at every size.
void assign_storages(const Arrangement& arrangement, int64_t threads, bool share, Plan& plan);

/// The peak of live bytes that the arena would have, at typical sizes.
int64_t arena_peak(const Arrangement& arrangement);

}  // namespace insitu::memory
