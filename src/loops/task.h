#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "loops/ir.h"
#include "schedule/schedule.h"

namespace insitu::loops {

/// One piece of a kernel, with all that its code depends on.
struct TaskRequest {
  const Kernel& kernel;
  const Schedule& schedule;
  size_t piece = 0;
  /// For each operand and then the result: its strides in bytes, and whether the sanitizer
  /// watches it.
  std::vector<Indices> strides;
  std::vector<bool> watched;
};

/// The words of a task's `arguments`. From kFirstTensor on come the address of each operand and
/// of the result, and then, where any is watched, the number of each.
enum TaskArgument : uint8_t { kLookupFault, kScratch, kFirstTensor };

Function lower_task(const TaskRequest& request, const std::vector<Symbol>& symbols,
                    std::string name);

/// How many times the task must be run.
Index tile_count(const Piece& piece, const PieceSchedule& schedule);

}  // namespace insitu::loops
