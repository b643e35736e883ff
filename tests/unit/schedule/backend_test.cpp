#include <gtest/gtest.h>

#include <cstdlib>

#include "driver/pipeline.h"
#include "emit/codegen.h"
#include "emit/link.h"

namespace insitu {
namespace {

constexpr const char* kDoubling = R"(
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((64,), "float32")):
        y = R.add(x, x)
        return y
)";

void fail_and_go_on() {
  const Target target = target_of({.triple = "x86_64-linux-gnu", .cpu = "x86-64"});
  const Graph graph = read_graph({.name = "doubling", .bytes = Bytes::holding(kDoubling)}, {});
  const Lowered lowered = lower_plan(plan_graph(graph, target, {}), {});
  const std::vector<std::string> objects = emit_objects(*lowered.module, target);
  const std::string linked = link_objects(objects, LinkOutput::SharedObject);

  // By default, each of these ends the process.
  Target of_32_bits = target;
  of_32_bits.features += ",-64bit";
  EXPECT_THROW(emit_objects(*lowered.module, of_32_bits), InternalError);
  EXPECT_THROW(link_objects({objects[0].substr(0, 40)}, LinkOutput::SharedObject), InternalError);

  EXPECT_EQ(link_objects(emit_objects(*lowered.module, target), LinkOutput::SharedObject), linked);
}

/// LLVM and lld leak what they held when they failed, so a process of its own takes the faults.
TEST(Backend, FaultsOfLlvmAndLldAreErrorsThatLeaveThemUsable) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  constexpr int kPassed = 42;
  EXPECT_EXIT(
      {
        fail_and_go_on();
        std::_Exit(HasFailure() ? 1 : kPassed);
      },
      ::testing::ExitedWithCode(kPassed), "");
}

}  // namespace
}  // namespace insitu
