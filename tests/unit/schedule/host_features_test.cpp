// What Linux reports of an AArch64 CPU must overrule what the CPU's name implies.

#include <gtest/gtest.h>

#include "driver/pipeline.h"
#include "emit/codegen.h"
#include "emit/target.h"
#include "graph/builder.h"
#include "runtime/host.h"

namespace insitu {
namespace {

constexpr uint64_t kAll = ~uint64_t{0};
constexpr uint64_t kSve = 1 << 22;

/// NEON cannot divide integers, so LLVM takes SVE for that wherever it may.
bool uses_sve(const char* cpu, uint64_t hwcap, uint64_t hwcap2) {
  Builder builder;
  const ValueId x = builder.input("x", {DType::I32, {2, 64}});
  const ValueId y = builder.compute(
      {64}, [&](const Indices& i) { return builder.at(x, {0, i[0]}) / builder.at(x, {1, i[0]}); });
  Target target = find_target("aarch64-linux-gnu", cpu, 1);
  target.features = spell_features(aarch64_features(hwcap, hwcap2));
  const Plan plan = plan_graph(builder.finish({y}, {"y"}), target, {});
  return emit_assembly(*lower_plan(plan, {}).module, target).find("ptrue") != std::string::npos;
}

TEST(HostFeatures, SveThatTheSystemTurnedOffStaysOff) {
  for (const char* cpu : {"neoverse-v1", "neoverse-v2", "cortex-a710"}) {
    EXPECT_TRUE(uses_sve(cpu, kAll, kAll)) << cpu;
    EXPECT_FALSE(uses_sve(cpu, kAll & ~kSve, 0)) << cpu;
    EXPECT_FALSE(uses_sve(cpu, kAll & ~kSve, kAll)) << cpu;
  }
}

}  // namespace
}  // namespace insitu
