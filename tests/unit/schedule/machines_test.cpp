// The same networks, scheduled for other vector widths, register counts, caches and threads. LLVM
// splits or widens the vectors for this CPU, so every schedule can run here.

#include <gtest/gtest.h>

#include "driver/pipeline.h"
#include "graph/interpreter.h"
#include "network.h"
#include "report/report.h"

namespace insitu::testing {
namespace {

/// Runs the graph on each set of inputs for each machine. Gives all the plans and tiles as text.
std::string expect_right_everywhere(const Graph& graph,
                                    const std::vector<std::vector<Tensor>>& calls) {
  std::vector<std::vector<Tensor>> expected;
  expected.reserve(calls.size());
  for (const auto& inputs : calls) expected.push_back(interpret(graph, inputs));
  std::string plans;
  for (const Target& target : imagined_machines()) {
    Plan plan = plan_graph(graph, target,
                           {.on_note = [](std::string_view note) { ADD_FAILURE() << note; }});
    plans += to_string(plan) + print_tiles(plan);
    for (size_t call = 0; call < calls.size(); ++call) {
      std::vector<Tensor> got = run_generated_code(plan, calls[call], call == 1, target);
      EXPECT_TRUE(std::ranges::equal(got, expected[call], is_close)) << print_tiles(plan);
    }
  }
  return plans;
}

TEST(Machines, RunBandsOfInvertedResidualsAtAnySize) {
  Network net;
  Builder& b = net.builder;
  ValueId x = b.input("x", {DType::F32, {b.input_size("batch"), 3, b.input_size("height"), 45}});
  ValueId narrow = net.convolve(net.convolve(net.convolve(x, 40, 3), 40, 3, 1, 40), 12, 1);
  ValueId block = net.convolve(net.convolve(net.convolve(narrow, 72, 1), 72, 5, 1, 72), 12, 1);
  ValueId wide = net.convolve(net.add(block, narrow), 48, 1);
  ValueId pooled = ops::max_pool(b, wide, {{3, 3}, Network::window(2, 1)});
  std::string plans = expect_right_everywhere(
      net.finish({pooled}), {{net.noise({2, 3, 61, 45})}, {net.noise({1, 3, 2, 45})}});
  EXPECT_NE(plans.find("slide"), std::string::npos);
}

TEST(Machines, RunWinogradAcrossASkipConnection) {
  Network net;
  Builder& b = net.builder;
  ValueId x = b.input("x", {DType::F32, {1, 32, 42, 38}});
  ValueId skip = net.convolve(x, 32, 3);
  ValueId low = net.convolve(ops::max_pool(b, skip, {{2, 2}, Network::window(2, 0)}), 48, 1);
  ValueId up =
      ops::transposed_convolution(b, low, net.weights({48, 16, 2, 2}, 48), {Network::window(2, 0)});
  ValueId merged = net.convolve(net.convolve(ops::concat(b, {skip, up}, 1), 40, 3), 32, 3);
  // Its weights give the transformed ones room to grow.
  ValueId head = ops::matmul(b, b.input("z", {DType::F32, {2, 600}}), net.weights({600, 601}, 600));
  std::string plans = expect_right_everywhere(net.finish({net.convolve(merged, 2, 1), head}),
                                              {{net.noise({1, 32, 42, 38}), net.noise({2, 600})}});
  EXPECT_NE(plans.find("unrolled"), std::string::npos);
}

TEST(Machines, HalveVectorsThatWouldStraddleGroups) {
  Network net;
  ValueId x = net.builder.input("x", {DType::F32, {1, 120, 9, 11}});
  ValueId y = net.convolve(net.convolve(x, 120, 3, 1, 5), 120, 3, 2, 3);
  std::string plans = expect_right_everywhere(net.finish({y}), {{net.noise({1, 120, 9, 11})}});
  // Three vectors of 8 make a group of 24: on the machine with 8 lanes, and on that with 16.
  EXPECT_NE(plans.find("x 3 vectors of 8"), plans.rfind("x 3 vectors of 8"));
}

TEST(Machines, RunMaskedAttentionWithoutItsScoreMatrix) {
  Network net;
  Builder& b = net.builder;
  Index batch = b.input_size("batch");
  Index length = b.input_size("length");
  ValueId x = b.input("x", {DType::F32, {batch, length, 72}});
  ValueId normal = ops::layer_norm(b, x, {2}, {}).result;
  auto heads = [&](const ops::Axes& order) {
    ValueId projected = ops::matmul(b, normal, net.weights({72, 72}, 72));
    return ops::permute(b, ops::reshape(b, projected, {batch, length, 3, 24}), order);
  };
  ValueId queries = heads({0, 2, 1, 3});
  // A row sees only those before it, so the first sees nothing and its softmax is NaN.
  ValueId mask = b.compute({length, length}, [](const Indices& i) {
    return select(less(index_value(i[1]), index_value(i[0])), number(DType::F32, 0),
                  identity(ScalarOp::Max, DType::F32));
  });
  ValueId shares =
      ops::softmax(b, net.add(ops::matmul(b, queries, heads({0, 2, 3, 1})), mask), {3});
  shares = ops::elementwise(
      b, shares, [](const Scalar& p) { return select(ops::is_nan(p), number(DType::F32, 0), p); });
  ValueId mixed = ops::permute(b, ops::matmul(b, shares, heads({0, 2, 1, 3})), {0, 2, 1, 3});
  ValueId y =
      ops::matmul(b, ops::reshape(b, mixed, {batch, length, 72}), net.weights({72, 72}, 72));
  std::string plans = expect_right_everywhere(net.finish({net.add(y, x)}),
                                              {{net.noise({2, 151, 72})}, {net.noise({3, 7, 72})}});
  EXPECT_EQ(plans.find("float32[batch, 3, length, length] at"), std::string::npos);
  EXPECT_NE(plans.find("with its correction"), std::string::npos);
}

}  // namespace
}  // namespace insitu::testing
