#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "loops/ir.h"
#include "tile/program.h"

namespace insitu::loops {

/// One piece of a kernel, with all that its code depends on.
struct TaskRequest {
  const tile::Schedule* schedule = nullptr;
  size_t piece = 0;
  /// For each operand and then the result: its strides in bytes, and whether the sanitizer
  /// watches it.
  std::vector<Indices> strides;
  std::vector<bool> watched;
  bool in_waves = false;  ///< A launch then numbers its tiles from kFirstTile.
};

/// The words of a task's `arguments`. From kFirstTensor on come the address of each operand and
/// of the result, and then, where any is watched, the number of each.
enum TaskArgument : uint8_t { kLookupFault, kScratch, kFirstTile, kFirstTensor };

/// Translates a tile program, statement by statement, into a function that runs one tile.
Function lower_task(const TaskRequest& request, const std::vector<Symbol>& symbols,
                    std::string name);

}  // namespace insitu::loops
