#pragma once

#include <cstdint>

#include "runtime/abi.h"

namespace insitu {

constexpr int64_t kMostThreads = 256;

/// Makes sure that the process's one pool can run `threads` at a time, the caller among them.
void reserve_threads(int64_t threads);

/// Does what abi::Context::launch promises, on `context->threads` threads.
///
/// The caller is thread 0. Each thread takes a range of tiles in rising order, then steals the far
/// half of another's. Workers spin briefly between launches and then sleep. A caller that finds the
/// pool busy runs its tiles alone. A child of `fork` starts workers of its own. Workers compute in
/// the caller's FloatMode.
void run_tiles(abi::Context* context, abi::Task task, const int64_t* arguments, int64_t tiles);

}  // namespace insitu
