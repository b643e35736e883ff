#include <gtest/gtest.h>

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

TEST(Backend, FaultsOfLlvmAndLldAreErrorsThatLeaveThemUsable) {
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

}  // namespace
}  // namespace insitu
