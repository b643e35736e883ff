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
  /// The operands that it reads, and then the result: their strides in bytes, and whether the
  /// sanitizer watches them.
  std::vector<Source> tensors;
  std::vector<Indices> strides;
  std::vector<bool> watched;
  std::shared_ptr<const Indices> sizes;  ///< Those that the kernel mentions.
  bool in_waves = false;                 ///< A launch then numbers its tiles from abi::kFirstTile.
  bool watches_scratch = false;
  bool is_joined = false;  ///< Its only size is then the count of rows.
};

/// Translates a tile program, statement by statement, into a function that runs one tile.
Function lower_task(const TaskRequest& request, const std::vector<Symbol>& symbols,
                    std::string name);

}  // namespace insitu::loops
