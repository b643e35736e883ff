#pragma once

#include <vector>

#include "plan/plan.h"

namespace insitu::memory {

/// Adds a copy wherever a value has to be in a place of someone else's choosing: an output, the
/// slot of a branch or a loop, the state, or a builtin's row-major operand.
///
///   return a   =>   a' = copy a; return a'
///
/// The values that a loop or the state hands on are copied twice, all out and then all in, so they
/// may swap. With these copies a buffer for each value is a right plan, and all reuse is erasure.
/// Throws Error if the types of a carried pair rule out one storage for both.
///
/// Outputs are copied at the end, but those marked `early` as soon as their values exist.
void add_boundary_copies(Graph& graph, const std::vector<bool>& early);

/// Removes each added copy that lies exactly on its source.
void drop_idle_boundary_copies(Plan& plan);

}  // namespace insitu::memory
