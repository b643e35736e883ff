// The same networks, scheduled for other vector widths, register counts, caches and threads. LLVM
// splits or widens the vectors for this CPU, so every schedule can run here.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <span>

#include "../memory/harness.h"
#include "driver/pipeline.h"
#include "graph/builder.h"
#include "graph/interpreter.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/linear_algebra.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/pooling.h"
#include "report/report.h"

namespace insitu {
namespace {

std::span<float> floats_of(const Tensor& tensor) {
  return {reinterpret_cast<float*>(tensor.data), static_cast<size_t>(tensor.element_count())};
}

class Network {
 public:
  Builder builder;

  Tensor noise(std::vector<int64_t> shape, double deviation = 1) {
    Tensor tensor = Tensor::allocate(DType::F32, std::move(shape));
    std::normal_distribution<double> normal(0, deviation);
    for (float& element : floats_of(tensor)) element = static_cast<float>(normal(random_));
    return tensor;
  }

  ValueId weights(const std::vector<int64_t>& shape, int64_t inputs) {
    return builder.constant(noise(shape, 1 / std::sqrt(inputs)));
  }

  static ops::Window window(int64_t stride, int64_t padding) {
    return {.strides = {stride, stride},
            .pad_before = {padding, padding},
            .pad_after = {padding, padding}};
  }

  ValueId convolve(ValueId x, int64_t outputs, int64_t size, int64_t stride = 1,
                   int64_t groups = 1) {
    int64_t inputs = builder.shape(x)[1].constant_term() / groups;
    ValueId filters = weights({outputs, inputs, size, size}, inputs * size * size);
    ValueId sum = ops::convolution(builder, x, filters, {window(stride, size / 2), groups});
    return ops::elementwise(builder, ops::add_bias(builder, sum, weights({outputs}, 4)), ops::relu);
  }

  ValueId add(ValueId a, ValueId b) { return ops::binary(builder, ScalarOp::Add, a, b); }

  /// Runs the network on each set of inputs for each machine. Gives all the plans as text.
  std::string expect_right_everywhere(const ValueIds& results,
                                      const std::vector<std::vector<Tensor>>& calls) {
    std::vector<std::string> names;
    while (names.size() < results.size()) names.push_back(fmt::format("y{}", names.size()));
    Graph graph = builder.finish(results, names);
    std::vector<std::vector<Tensor>> expected;
    expected.reserve(calls.size());
    for (const auto& inputs : calls) expected.push_back(interpret(graph, inputs));
    std::string plans;
    for (const auto& [bytes, registers, cache, threads] :
         {std::tuple(32, 16, 32 << 10, 3), {64, 32, 128 << 10, 2}, {16, 32, 64 << 10, 1}}) {
      Target target = testing::test_target();
      std::tie(target.vector_bytes, target.vector_registers, target.l2_bytes, target.threads) =
          std::tie(bytes, registers, cache, threads);
      Plan plan = plan_graph(graph, target, {});
      plans += to_string(plan);
      SCOPED_TRACE(to_string(plan));
      for (size_t call = 0; call < calls.size(); ++call) {
        std::vector<Tensor> got = testing::run_generated_code(plan, calls[call], call == 1, target);
        for (size_t i = 0; i < got.size(); ++i) expect_close(got[i], expected[call][i]);
      }
    }
    return plans;
  }

 private:
  static void expect_close(const Tensor& got, const Tensor& want) {
    ASSERT_EQ(got.shape, want.shape);
    float largest = 0;
    for (float element : floats_of(want)) largest = std::max(largest, std::abs(element));
    for (size_t i = 0; i < floats_of(want).size(); ++i) {
      ASSERT_NEAR(floats_of(got)[i], floats_of(want)[i], 5e-5 * largest) << "element " << i;
    }
  }

  std::mt19937 random_{7};
};

TEST(Machines, RunBandsOfInvertedResidualsAtAnySize) {
  Network net;
  Builder& b = net.builder;
  ValueId x = b.input("x", {DType::F32, {b.input_size("batch"), 3, b.input_size("height"), 45}});
  ValueId narrow = net.convolve(net.convolve(net.convolve(x, 40, 3), 40, 3, 1, 40), 12, 1);
  ValueId block = net.convolve(net.convolve(net.convolve(narrow, 72, 1), 72, 5, 1, 72), 12, 1);
  ValueId wide = net.convolve(net.add(block, narrow), 48, 1);
  ValueId pooled = ops::max_pool(b, wide, {{3, 3}, Network::window(2, 1)});
  std::string plans = net.expect_right_everywhere(
      {pooled}, {{net.noise({2, 3, 61, 45})}, {net.noise({1, 3, 2, 45})}});
  EXPECT_NE(plans.find("slides"), std::string::npos);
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
  std::string plans = net.expect_right_everywhere(
      {net.convolve(merged, 2, 1), head}, {{net.noise({1, 32, 42, 38}), net.noise({2, 600})}});
  EXPECT_NE(plans.find("unrolled"), std::string::npos);
}

TEST(Machines, HalveVectorsThatWouldStraddleGroups) {
  Network net;
  ValueId x = net.builder.input("x", {DType::F32, {1, 120, 9, 11}});
  ValueId y = net.convolve(net.convolve(x, 120, 3, 1, 5), 120, 3, 2, 3);
  std::string plans = net.expect_right_everywhere({y}, {{net.noise({1, 120, 9, 11})}});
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
  std::string plans = net.expect_right_everywhere(
      {net.add(y, x)}, {{net.noise({2, 151, 72})}, {net.noise({3, 7, 72})}});
  EXPECT_EQ(plans.find("float32[batch, 3, length, length] at"), std::string::npos);
}

}  // namespace
}  // namespace insitu
