#include "runtime/thread_pool.h"

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <chrono>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "runtime/crew.h"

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
  constexpr std::array kThreads = {1, 2, 3, 4, 5, 16, 64};
  std::optional<ScopedCaller> caller;
  for (int round = 0; round < 2000; ++round) {
    if (round % 50 == 0) caller.reset();
    if (round % 50 == 10) caller.emplace();
    const int64_t threads = kThreads[round % kThreads.size()];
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
  reserve_threads(2, 2);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  const int64_t tiles = 40;
  std::atomic<int64_t> done = 0;
  abi::Context context{.threads = 2, .host = &done};
  run_tiles(&context, wait_for_the_rest, &tiles, tiles);
  EXPECT_EQ(done, tiles);
}

/// Each tile holds its thread until `arguments[0]` tiles have started, so all run at once.
void meet_the_others(abi::Context* context, const int64_t* arguments, int64_t /*tile*/,
                     int64_t /*previous*/, int64_t /*thread*/) {
  auto& started = *static_cast<std::atomic<int64_t>*>(context->host);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  for (++started; started < arguments[0];) {
    ASSERT_LT(std::chrono::steady_clock::now(), deadline);
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

void outlast_earlier_callers() { std::this_thread::sleep_for(std::chrono::milliseconds(5)); }

TEST(ThreadPool, EveryThreadOfTheTreeComes) {
  outlast_earlier_callers();
  for (const int64_t threads : {3, 7, 16, 33, 64}) {
    std::atomic<int64_t> started = 0;
    abi::Context context{.threads = threads, .host = &started};
    run_tiles(&context, meet_the_others, &threads, threads);
    EXPECT_EQ(started, threads);
  }
}

TEST(ThreadPool, TwoCallersBothHaveWorkers) {
  reserve_threads(4, 8);
  outlast_earlier_callers();
  const int64_t all = 8;
  std::atomic<int64_t> started = 0;
  const auto launch = [&] {
    abi::Context context{.threads = 4, .host = &started};
    run_tiles(&context, meet_the_others, &all, 4);
  };
  std::thread second(launch);
  launch();
  second.join();
  EXPECT_EQ(started, all);
}

TEST(ThreadPool, ATileMayLaunchTiles) {
  std::vector<int> runs(20 * 9000);
  for_each_row(4, 20, 4096, [&](int64_t row) {
    for_each_row(4, 9000, 1, [&](int64_t column) { ++runs[row * 9000 + column]; });
  });
  EXPECT_EQ(runs, std::vector<int>(runs.size(), 1));
}

TEST(ThreadPool, AHostsTeamThatIsTooSmallRunsEveryTile) {
  use_team([](void (*work)(void*), void* data, unsigned, unsigned) {
    const std::jthread other(work, data);
    work(data);
  });
  std::vector<int> runs(100);
  for_each_row(16, 100, 4096, [&](int64_t row) { ++runs[row]; });
  use_team(nullptr);
  EXPECT_EQ(runs, std::vector<int>(100, 1));
}

/// The threads that callers settle on, who want these counts of 64 cores and come in this order.
std::vector<int64_t> settled_threads(const std::vector<int64_t>& wanted) {
  Crew::share_cores(64);
  std::vector<Crew> crews(wanted.size());
  for (size_t i = 0; i < crews.size(); ++i) {
    crews[i].enter();
    crews[i].adjust(wanted[i]);
  }
  for (int round = 0; round < 4; ++round) {
    for (size_t i = 0; i < crews.size(); ++i) crews[i].adjust(wanted[i]);
  }
  std::vector<int64_t> threads;
  std::set<int64_t> workers;
  for (const Crew& crew : crews) {
    threads.push_back(crew.size() + 1);
    for (int64_t i = 0; i < crew.size(); ++i) EXPECT_TRUE(workers.insert(crew.worker(i)).second);
  }
  for (Crew& crew : crews) crew.leave();
  return threads;
}

TEST(Crew, CallersDivideTheCores) {
  using Counts = std::vector<int64_t>;
  EXPECT_EQ(settled_threads({64}), Counts{64});
  EXPECT_EQ(settled_threads({64, 64}), Counts(2, 32));
  EXPECT_EQ(settled_threads(Counts(8, 64)), Counts(8, 8));
  EXPECT_EQ(settled_threads(Counts(100, 64)), Counts(100, 1));
  EXPECT_EQ(settled_threads({64, 1, 4}), (Counts{59, 1, 4}));
}

TEST(Crew, GrowsAgainWhenTheOthersHaveGone) {
  Crew::share_cores(64);
  Crew first;
  Crew second;
  first.enter();
  second.enter();
  first.adjust(64);
  second.leave();
  outlast_earlier_callers();
  first.adjust(64);
  EXPECT_EQ(first.size(), 63);
  first.leave();
}

}  // namespace
}  // namespace insitu
