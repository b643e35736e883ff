#include <gtest/gtest.h>

#include <algorithm>

#include "harness.h"
#include "plan/report.h"
#include "random_graph.h"

namespace insitu::testing {
namespace {

struct Tally {
  int64_t views = 0;
  int64_t overwrites = 0;
  int64_t placements = 0;
  int64_t refusals = 0;

  void add(const Plan& plan) {
    for (const Decision& decision : plan.decisions) {
      if (decision.added) continue;
      views += static_cast<int>(decision.view_of.valid());
      overwrites += static_cast<int>(decision.overwrites.valid());
      placements += static_cast<int>(decision.placed_in.valid());
      refusals += std::ssize(decision.refusals);
    }
  }
};

constexpr int kMostFailures = 10;

int failures() {
  return ::testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count();
}

TEST(RandomGraphs, PlansAgreeWithTheInterpreter) {
  int64_t first = count_from_environment("INSITU_FIRST_SEED", 0);
  int64_t count = count_from_environment("INSITU_PROGRAMS", 300);
  Tally tally;
  for (int64_t seed = first; seed < first + count && failures() < kMostFailures; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    try {
      Sample sample = random_sample(seed);
      for (PlanOptions options : {PlanOptions{true, false}, {true, true}, {false, true}}) {
        Plan plan = expect_sound_plan(sample.graph, sample.inputs, options);
        EXPECT_FALSE(explain(describe(plan), {}).empty());
        if (!options.reorder) tally.add(plan);
      }
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
  }
  fmt::print("{} programs: {} views, {} in-place writes, {} placements, {} refusals\n", count,
             tally.views, tally.overwrites, tally.placements, tally.refusals);
  // A planner that reused nothing would pass the rest.
  EXPECT_GE(std::min({tally.views, tally.overwrites, tally.placements}), count);
}

}  // namespace
}  // namespace insitu::testing
