// The checker and the sanitizer can fail: they meet damaged plans, with enumeration as the judge.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "byte_machine.h"
#include "check/checker.h"
#include "harness.h"
#include "random_graph.h"
#include "report/report.h"

namespace insitu::testing {
namespace {

/// The results of the kernels whose place is the planner's alone to choose.
std::vector<const Node*> free_kernels(const Graph& graph) {
  ValueIds fixed = graph.body.results;
  for_each_node(graph.body, [&](const Node& node) {
    if (node.kernel() != nullptr) return;
    fixed.insert(fixed.end(), node.operands.begin(), node.operands.end());
    for (const Block* block : node.blocks()) {
      fixed.insert(fixed.end(), block->results.begin(), block->results.end());
    }
  });
  std::vector<const Node*> nodes;
  for_each_node(graph.body, [&](const Node& node) {
    if (node.kernel() != nullptr && std::count(fixed.begin(), fixed.end(), node.results[0]) == 0) {
      nodes.push_back(&node);
    }
  });
  return nodes;
}

// Each returns false if it found nothing to damage.

bool move_offset(Plan& plan, const Node& node, Random& random) {
  Region& region = plan.regions[node.results[0]];
  int64_t elements = random.among<int64_t>({-2, -1, 1, 2, 3});
  region.offset = region.offset + elements * size_of(node.kernel()->result.dtype);
  return true;
}

bool alter_stride(Plan& plan, const Node& node, Random& random) {
  Indices& strides = plan.regions[node.results[0]].strides;
  if (strides.empty()) return false;
  Index& stride = strides[random.below(strides.size())];
  stride = stride + random.among<int64_t>({-1, -1, 1}) * size_of(node.kernel()->result.dtype);
  return true;
}

bool force_in_place(Plan& plan, const Node& node, Random& random) {
  if (node.operands.empty()) return false;
  ValueId operand = random.among(node.operands);
  Region& region = plan.regions[node.results[0]];
  if (plan.graph.type(operand) != node.kernel()->result ||
      plan.regions[operand].storage == region.storage) {
    return false;
  }
  // Its views and what overwrites it go along, as they would in a planner that got it wrong.
  Region old = region;
  for (const Node* later : free_kernels(plan.graph)) {
    Region& other = plan.regions[later->results[0]];
    bool follows = later->results[0] >= node.results[0] && other.storage == old.storage;
    if (!follows || old.strides != plan.regions[operand].strides) continue;
    other.storage = plan.regions[operand].storage;
    other.offset = other.offset - old.offset + plan.regions[operand].offset;
  }
  region = plan.regions[operand];
  return true;
}

bool swap_steps(Plan& plan, const Node& node, Random& /*random*/) {
  auto& nodes = plan.graph.body.nodes;
  auto first = std::find_if(nodes.begin(), nodes.end(), [&](const Node& n) { return &n == &node; });
  if (first == nodes.end() || first + 1 == nodes.end() || first[1].kernel() == nullptr)
    return false;
  const ValueIds& operands = first[1].operands;
  if (std::count(operands.begin(), operands.end(), node.results[0]) > 0) return false;
  std::swap(first[0], first[1]);
  return true;
}

bool lower_in_arena(Plan& plan, const Node& node, Random& /*random*/) {
  return !std::exchange(plan.storages[plan.regions[node.results[0]].storage].below, {}).empty();
}

struct Damage {
  const char* name;
  bool (*apply)(Plan&, const Node&, Random&);
};

constexpr std::array kDamages{
    Damage{"move an offset", move_offset}, Damage{"alter a stride", alter_stride},
    Damage{"force an in-place write", force_in_place}, Damage{"swap two steps", swap_steps},
    Damage{"lower a storage", lower_in_arena}};

struct Damaged {
  Plan plan;
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;
  Verdict verdict;
};

/// The next plan, from `seed` on, that this kind of damage applies to.
Damaged next_damaged(const Damage& damage, uint64_t& seed) {
  constexpr int kTries = 8;
  while (true) {
    Sample sample = random_sample(++seed);
    Plan plan = unchecked_plan(sample.graph, {.reorder = seed % 2 == 0});
    Random random(seed);
    std::vector<const Node*> nodes = free_kernels(plan.graph);
    for (int tries = 0; tries < kTries && !nodes.empty(); ++tries) {
      if (!damage.apply(plan, *random.among(nodes), random)) continue;
      Verdict verdict = follow_plan(plan, sample.inputs);
      std::vector<Tensor> expected = interpret(sample.graph, sample.inputs);
      return {std::move(plan), std::move(sample.inputs), std::move(expected), std::move(verdict)};
    }
  }
}

TEST(DamagedPlans, TheCheckerRejectsEachThatEnumerationFindsWrong) {
  int64_t count = count_from_environment("INSITU_DAMAGED", 1000) / std::ssize(kDamages);
  uint64_t seed = 0;
  for (const Damage& damage : kDamages) {
    int64_t wrong = 0;
    int64_t rejected = 0;
    for (int64_t i = 0; i < count; ++i) {
      Damaged damaged = next_damaged(damage, seed);
      bool is_wrong = damaged.verdict.kind != Verdict::Kind::Right;
      bool is_rejected = find_plan_fault(damaged.plan).has_value();
      ASSERT_TRUE(is_rejected || !is_wrong)
          << damage.name << ", seed " << seed << ": " << damaged.verdict.message << "\n"
          << to_string(damaged.plan);
      ASSERT_TRUE(is_wrong || same_bytes(damaged.verdict.outputs, damaged.expected))
          << seed << to_string(damaged.plan);
      wrong += static_cast<int>(is_wrong);
      rejected += static_cast<int>(is_rejected);
    }
    fmt::print("{}: {} damaged, {} wrong, {} rejected\n", damage.name, count, wrong, rejected);
    EXPECT_GT(wrong, count / 20) << damage.name;
  }
}

/// Enumeration counts loads that need not happen, and races that a run may win. So a run that the
/// sanitizer lets through is a fault only if its results are wrong.
TEST(DamagedPlans, TheSanitizerCatchesThoseThatRun) {
  int64_t count = count_from_environment("INSITU_DAMAGED", 40) / std::ssize(kDamages);
  uint64_t seed = 0;
  int64_t ran = 0;
  int64_t caught = 0;
  for (const Damage& damage : kDamages) {
    for (int64_t i = 0; i < count; ++i) {
      Damaged damaged = next_damaged(damage, seed);
      Verdict::Kind kind = damaged.verdict.kind;
      if (kind == Verdict::Kind::Right || !stays_in_bounds(damaged.plan, damaged.inputs)) continue;
      SCOPED_TRACE(fmt::format("{}, seed {}: {}", damage.name, seed, damaged.verdict.message));
      ++ran;
      try {
        auto outputs = run_generated_code(damaged.plan, damaged.inputs, true);
        EXPECT_TRUE(same_bytes(outputs, damaged.expected)) << to_string(damaged.plan);
      } catch (const InternalError& error) {
        EXPECT_NE(std::string(error.what()).find("sanitizer"), std::string::npos) << error.what();
        ++caught;
      }
    }
  }
  fmt::print("{} wrong plans ran: {} caught, and the others gave right results\n", ran, caught);
  EXPECT_GT(caught, ran * 3 / 4);
}

}  // namespace
}  // namespace insitu::testing
