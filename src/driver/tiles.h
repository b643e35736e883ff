#pragma once

#include <string>
#include <vector>

#include "memory/planner.h"
#include "target/target.h"

/// The two stages between the pure passes and the planner.
namespace insitu {

/// The scheduler's choice for each kernel. Equal kernels share one.
Schedules schedule_kernels(const Graph& graph, const Target& target);

/// Has the tile checker prove each schedule. One that it cannot prove gives way to the plain
/// schedule, and the result has a note that says so.
std::vector<std::string> check_tiles(const Graph& graph, Schedules& schedules,
                                     const Target& target);

/// Both stages, for the copies that the planner adds.
CopyScheduler copy_scheduler(const Target& target);

}  // namespace insitu
