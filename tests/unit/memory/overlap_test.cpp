// Results that overlap their operands in waves, and arenas that wait for a size.

#include <gtest/gtest.h>

#include <array>

#include "../schedule/network.h"
#include "byte_machine.h"
#include "check/checker.h"
#include "driver/tiles.h"
#include "random_graph.h"
#include "report/report.h"

namespace insitu::testing {
namespace {

/// Box filters with nothing to fuse them, so each step holds two images unless they overlap.
struct Filters {
  Graph graph;
  std::vector<Tensor> inputs;
};

Filters box_filters() {
  constexpr int64_t kWidth = 256;
  Network network;
  Builder& builder = network.builder;
  int64_t rows = 300;
  ValueId image = builder.input("x", {DType::F32, {rows, kWidth}});
  Tensor pixels = network.noise({rows, kWidth});
  for (int64_t taps : {3, 5, 4, 3, 280}) {
    rows -= taps - 1;
    image = builder.compute({rows, kWidth}, [&](const Indices& at) {
      return reduce(ScalarOp::Add, {taps},
                    [&](const Indices& tap) { return builder.at(image, {at[0] + tap[0], at[1]}); });
    });
  }
  return {network.finish({image}), {pixels}};
}

/// For one imagined machine, so that the tiles are the same wherever the test runs.
Plan plan_of(const Graph& graph, bool reuse = true) {
  const Target target{.threads = 2};
  return plan_memory(graph, schedule_kernels(graph, target), copy_scheduler(target),
                     {.reuse = reuse, .threads = target.threads});
}

ValueIds results_in_waves(const Plan& plan) {
  ValueIds results;
  for (ValueId value : plan.kernels.ids()) {
    if (plan.kernels[value].waves) results.push_back(value);
  }
  return results;
}

TEST(Waves, GiveTheResultsOfSeparateBuffers) {
  const auto [graph, inputs] = box_filters();
  const Plan plan = plan_of(graph);
  ASSERT_EQ(find_plan_fault(plan), std::nullopt);
  std::array<int, 2> directions{};
  for (ValueId result : results_in_waves(plan))
    ++directions.at(plan.kernels[result].waves->are_reversed ? 1 : 0);
  ASSERT_TRUE(directions[0] > 0 && directions[1] > 0) << to_string(plan) << print_tiles(plan);
  const auto expected = run_generated_code(plan_of(graph, false), inputs, false);
  EXPECT_TRUE(same_bytes(run_generated_code(plan, inputs, false), expected));
  EXPECT_TRUE(same_bytes(run_generated_code(plan, inputs, true), expected));
}

Storage::Overlap& overlap_of(Plan& plan, ValueId result) {
  const auto [lower, upper] = std::minmax(plan.regions[result].storage,
                                          plan.regions[plan.decisions[result].overlaps].storage);
  return *std::ranges::find(plan.storages[upper].overlaps, lower, &Storage::Overlap::lower);
}

TEST(DamagedWaves, AreRejectedAndGoWrongIfRun) {
  using Damage = void (*)(Plan&, ValueId);
  const std::array<std::pair<const char*, Damage>, 4> damages = {
      {{"run at once", [](Plan& plan, ValueId result) { plan.kernels[result].waves.reset(); }},
       {"turn around",
        [](Plan& plan, ValueId result) { plan.kernels[result].waves->are_reversed ^= true; }},
       {"lengthen", [](Plan& plan, ValueId result) { plan.kernels[result].waves->steps *= 2; }},
       {"move closer",
        [](Plan& plan, ValueId result) { overlap_of(plan, result).distance = 1024; }}}};
  const auto [graph, inputs] = box_filters();
  const Plan sound = plan_of(graph);
  const auto expected = run_generated_code(sound, inputs, false);
  int wrong = 0;
  for (ValueId result : results_in_waves(sound)) {
    for (const auto& [name, damage] : damages) {
      Plan plan = sound;
      damage(plan, result);
      EXPECT_NE(find_plan_fault(plan), std::nullopt) << name << "\n" << to_string(plan);
      wrong += same_bytes(run_generated_code(plan, inputs, false), expected) ? 0 : 1;
    }
    Plan barely = sound;
    overlap_of(barely, result).distance -= 64;
    EXPECT_NE(find_plan_fault(barely), std::nullopt);
  }
  // The others are races, which a run may win.
  EXPECT_GE(wrong, std::ssize(results_in_waves(sound)));
}

TEST(DamagedLateArenas, AreRejectedWhereEnumerationFindsThemWrong) {
  int wrong = 0;
  for (uint64_t seed = 1; seed < 3000 && wrong < 5; ++seed) {
    const Sample sample = random_sample(seed);
    if (std::ranges::all_of(sample.graph.symbols, [](const Symbol& symbol) {
          return symbol.origin == Symbol::Origin::Input || symbol.bound;
        })) {
      continue;
    }
    const Plan sound = unchecked_plan(sample.graph, {});
    for (StorageId id : sound.storages.ids()) {
      if (sound.storages[id].kind != Storage::Kind::Heap) continue;
      Plan early = sound;
      early.storages[id].kind = Storage::Kind::Arena;
      EXPECT_NE(find_plan_fault(early), std::nullopt) << seed;
      Plan lowered = sound;
      lowered.storages[id].below.clear();
      if (follow_plan(lowered, sample.inputs).kind == Verdict::Kind::Right) continue;
      ++wrong;
      EXPECT_NE(find_plan_fault(lowered), std::nullopt) << seed;
    }
  }
  EXPECT_GE(wrong, 5);
}

}  // namespace
}  // namespace insitu::testing
