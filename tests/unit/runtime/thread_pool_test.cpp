#include "runtime/thread_pool.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

namespace insitu {
namespace {

/// Plain memory, so that ThreadSanitizer sees any tile or thread number that is given out twice.
struct Tally {
  std::vector<int> runs;
  std::vector<int64_t> last_tile;
  std::atomic<bool> previous_was_right = true;
};

void count_tile(abi::Context* context, const int64_t* /*arguments*/, int64_t tile, int64_t previous,
                int64_t thread) {
  Tally& tally = *static_cast<Tally*>(context->host);
  ++tally.runs.at(tile);
  if (tally.last_tile.at(thread) != previous) tally.previous_was_right = false;
  tally.last_tile[thread] = tile;
}

void launch_many_times() {
  for (int round = 0; round < 2000; ++round) {
    const int64_t threads = 1 + round % 5;
    const int64_t tiles = round * 37 % 300;
    Tally tally{std::vector<int>(tiles), std::vector<int64_t>(threads, -1)};
    abi::Context context{.threads = threads, .host = &tally};
    run_tiles(&context, count_tile, nullptr, tiles);
    ASSERT_EQ(tally.runs, std::vector<int>(tiles, 1));
    ASSERT_TRUE(tally.previous_was_right);
  }
}

TEST(ThreadPool, RunsEachTileOnceForManyCallers) {
  const std::jthread second(launch_many_times);
  const std::jthread third(launch_many_times);
  launch_many_times();
}

/// Tile 0 holds its thread until every other tile is done.
void wait_for_the_rest(abi::Context* context, const int64_t* arguments, int64_t tile,
                       int64_t /*previous*/, int64_t /*thread*/) {
  auto& done = *static_cast<std::atomic<int64_t>*>(context->host);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (tile == 0 && done < arguments[0] - 1) {
    ASSERT_LT(std::chrono::steady_clock::now(), deadline);
    std::this_thread::yield();
  }
  ++done;
}

TEST(ThreadPool, ASleepingWorkerWakesAndStealsFromAStuckOne) {
  reserve_threads(2);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const int64_t tiles = 40;
  std::atomic<int64_t> done = 0;
  abi::Context context{.threads = 2, .host = &done};
  run_tiles(&context, wait_for_the_rest, &tiles, tiles);
  EXPECT_EQ(done, tiles);
}

}  // namespace
}  // namespace insitu
