#pragma once

#include <span>

#include "runtime/abi.h"
#include "runtime/program.h"
#include "runtime/tensor.h"

/// One step of several calls of one program, as one launch.
namespace insitu {

/// What a call has asked of abi::Context::launch.
struct Launch {
  abi::Context* context = nullptr;
  abi::Task task = nullptr;
  const int64_t* arguments = nullptr;
  int64_t tiles = 0;
};

/// Runs each call's own tiles.
void launch_side_by_side(std::span<const Launch> launches);

/// Runs the joined kernel over the rows of all the calls. A call that has many rows, or no company,
/// runs its own tiles, which give the same bits. `buffer` grows to hold the rows.
void launch_joined(const Program& program, const Program::Join& join,
                   std::span<const Launch> launches, Tensor& buffer);

}  // namespace insitu
