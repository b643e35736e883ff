#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "runtime/abi.h"
#include "support/arithmetic.h"

namespace insitu {

constexpr int64_t kMostThreads = 256;

/// Starts the workers that a launch on `threads` threads needs, and lets the callers of the
/// process's one pool keep at least `cores` cores busy between them.
void reserve_threads(int64_t threads, int64_t cores);

/// While one lives, its thread counts as a caller even between launches, and keeps its workers from
/// one launch to the next. A thread counts once, however many it has.
class ScopedCaller {
 public:
  ScopedCaller();
  ScopedCaller(const ScopedCaller&) = delete;
  ScopedCaller& operator=(const ScopedCaller&) = delete;
  ~ScopedCaller();
};

/// Does what abi::Context::launch promises, on at most `context->threads` threads.
///
/// The caller is thread 0. Each thread takes a range of tiles in rising order, then steals the far
/// half of another's. Workers spin briefly between launches and then sleep. Callers at the same
/// time divide the workers, as Crew describes. A child of `fork` starts workers of its own. Workers
/// compute in the caller's FloatMode.
void run_tiles(abi::Context* context, abi::Task task, const int64_t* arguments, int64_t tiles);

/// OpenMP's GOMP_parallel: runs `work(data)` on up to `threads` threads, and waits for them.
using Team = void (*)(void (*work)(void*), void* data, unsigned threads, unsigned flags);

/// From now on, this thread's launches run on the host's team, or with null on the pool again. A
/// host whose own workers spin between its operators would otherwise compete with ours for cores.
void use_team(Team team);

/// Calls `work(row)`, which must not throw, for each row. A row takes about `steps` operations, and
/// other threads join in only if there are enough of those.
template <typename Work>
void for_each_row(int64_t threads, int64_t rows, int64_t steps, Work work) {
  constexpr int64_t kStepsInTile = 4096;
  const abi::Task task = [](abi::Context* context, const int64_t* counts, int64_t tile, int64_t,
                            int64_t) {
    const int64_t end = std::min(counts[0], (tile + 1) * counts[1]);
    for (int64_t row = tile * counts[1]; row < end; ++row)
      (*static_cast<Work*>(context->host))(row);
  };
  const std::array counts = {rows, ceil_divide(kStepsInTile, std::max<int64_t>(steps, 1))};
  abi::Context context{.threads = threads, .host = &work};
  run_tiles(&context, task, counts.data(), ceil_divide(rows, counts[1]));
}

}  // namespace insitu
