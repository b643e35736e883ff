#pragma once

#include <exception>
#include <span>
#include <vector>

#include "runtime/call.h"

namespace insitu {

/// Runs prepared calls a step at a time, so that those at the same step share a launch.
///
/// Each call runs its own code, on its own part of one arena, so the proof of its plan holds as it
/// does alone. No call harms its state until none can fail any more. A call that follows another on
/// one state (CallOptions::follows) must stand right after it.
///
/// Gives nothing if all have succeeded, and have updated their states. Otherwise no state has
/// changed, and it gives for each call its failure, or null where that one was merely stopped.
std::vector<std::exception_ptr> run_in_lockstep(std::span<Call* const> calls);

}  // namespace insitu
