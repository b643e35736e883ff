#pragma once

#include <optional>
#include <vector>

#include "runtime/arena.h"
#include "runtime/argument.h"

namespace insitu {

/// The tables and the arena of one call at a time, kept so that a call allocates nothing.
struct Frame {
  std::vector<std::optional<Argument>> arguments;
  std::vector<void*> inputs;
  std::vector<void*> outputs;
  std::vector<int64_t> sizes;    ///< -1 until bound.
  std::vector<int64_t> binders;  ///< The input that bound each size, or -1.
  std::vector<int64_t> extents;
  std::vector<std::shared_ptr<void>> slots;
  std::vector<Tensor> copies;  ///< Of arguments that could not be used where they were.
  Arena arena;
  // Only a call in a ragged batch needs these.
  std::shared_ptr<void> stack;
  Tensor joined_rows;
};

}  // namespace insitu
