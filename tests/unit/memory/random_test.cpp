#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include "harness.h"
#include "random_graph.h"
#include "relax/import.h"
#include "report/report.h"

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

  void print(int64_t programs) const {
    fmt::print("{} programs: {} views, {} in-place writes, {} placements, {} refusals\n", programs,
               views, overwrites, placements, refusals);
  }
};

constexpr int kMostFailures = 10;

int failures() {
  return ::testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count();
}

/// Runs `test` on the seeds that the environment asks for, or on `usual` of them.
int64_t for_each_sample(int64_t usual, const std::function<void(const Sample&, int64_t)>& test) {
  int64_t first = count_from_environment("INSITU_FIRST_SEED", 0);
  int64_t count = count_from_environment("INSITU_PROGRAMS", usual);
  for (int64_t seed = first; seed < first + count && failures() < kMostFailures; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    try {
      test(random_sample(seed), seed);
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
  }
  return count;
}

/// At -O0, optimised, and without reuse. Returns the first plan.
Plan follow_in_each_mode(const Graph& graph, const std::vector<Tensor>& inputs) {
  Graph rewritten = optimized(graph);
  expect_sound_plan(rewritten, inputs, {});
  expect_sound_plan(rewritten, inputs, {.reuse = false});
  return expect_sound_plan(graph, inputs, {.reorder = false});
}

TEST(RandomGraphs, PlansAgreeWithTheInterpreter) {
  Tally tally;
  int64_t count = for_each_sample(300, [&](const Sample& sample, int64_t /*seed*/) {
    Plan plan = follow_in_each_mode(sample.graph, sample.inputs);
    EXPECT_FALSE(explain(describe(plan), {}).empty());
    tally.add(plan);
  });
  tally.print(count);
  // A planner that reused nothing would pass the rest.
  EXPECT_GE(std::min({tally.views, tally.overwrites, tally.placements}), count);
}

TEST(RandomGraphs, GeneratedCodeAgreesWithTheInterpreter) {
  for_each_sample(16, [&](const Sample& sample, int64_t seed) {
    bool optimizes = seed % 2 == 0;
    bool sanitizes = seed % 4 >= 2;
    Plan plan =
        unchecked_plan(optimizes ? optimized(sample.graph) : sample.graph, {.reorder = optimizes});
    EXPECT_TRUE(same_bytes(run_generated_code(plan, sample.inputs, sanitizes),
                           interpret(sample.graph, sample.inputs)))
        << to_string(plan) << to_string(plan.graph);
  });
}

Graph read_case(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::string text{std::istreambuf_iterator<char>(file), {}};
  Graph graph = import_relax(text, path.string(), {});
  size_t start = text.find("# donate:");
  if (start == std::string::npos) return graph;
  std::string names = text.substr(start, text.find('\n', start) - start) + " ";
  for (ValueId input : graph.body.parameters) {
    if (names.find(" " + graph.values[input].name + " ") != std::string::npos) {
      graph.donated.push_back(input);
    }
  }
  return graph;
}

/// The small cases, or the programs that tests/python/common/aliasing_programs.py wrote to a
/// folder.
TEST(RelaxPrograms, PlansAgreeWithTheInterpreter) {
  constexpr int64_t kMostElements = 2'000;
  const char* folder = std::getenv("INSITU_RELAX_FOLDER");
  std::set<std::filesystem::path> paths;
  for (const auto& entry :
       std::filesystem::directory_iterator(folder != nullptr ? folder : INSITU_CASES)) {
    if (entry.path().extension() == ".relax") paths.insert(entry.path());
  }
  Tally tally;
  int64_t count = 0;
  for (const auto& path : paths) {
    SCOPED_TRACE(path.string());
    Graph graph = read_case(path);
    Random random(count);
    std::vector<Tensor> inputs = random_inputs(graph, random);
    auto is_large = [](const Tensor& input) { return input.element_count() > kMostElements; };
    if (std::any_of(inputs.begin(), inputs.end(), is_large)) continue;
    tally.add(follow_in_each_mode(graph, inputs));
    ++count;
    ASSERT_LT(failures(), kMostFailures);
  }
  tally.print(count);
  EXPECT_GE(tally.views, count);
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace insitu::testing
