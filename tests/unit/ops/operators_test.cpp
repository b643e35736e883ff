// Corners of the operators, each both folded and run at a symbolic size.

#include "helpers.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/pooling.h"
#include "ops/reduction.h"
#include "ops/sorting.h"

namespace insitu {
namespace {

using VectorOperator = std::function<ValueId(Builder&, ValueId)>;

void expect_gives(const VectorOperator& op, const Integers& x, const Integers& expected) {
  Builder folding;
  if (const auto folded = folding.try_constant(op(folding, folding.constant(int_vector(x))))) {
    EXPECT_EQ(contents(*folded), expected);
  }
  Builder b;
  const Graph graph = b.finish({op(b, b.input("x", {DType::I64, {b.input_size("n")}}))}, {"y"});
  EXPECT_EQ(contents(interpret(graph, {int_vector(x)})[0]), expected);
}

TEST(Operators, SlicesClampAsPythonsDo) {
  const auto slicing = [](const Index& begin, const Index& end, int64_t step) {
    return [=](Builder& b, ValueId x) { return ops::slice(b, x, {{0, begin, end, step}}); };
  };
  const Integers x{0, 1, 2, 3, 4};
  expect_gives(slicing(4, 1, -1), x, {4, 3, 2});
  expect_gives(slicing(-1, INT64_MIN, -2), x, {4, 2, 0});
  expect_gives(slicing(INT64_MAX, INT64_MIN, INT64_MIN), x, {4});
  expect_gives(slicing(-2, INT32_MAX, 1), x, {3, 4});
  expect_gives(slicing(-9, 9, 3), x, {0, 3});
  expect_gives(slicing(3, 1, 1), x, {});
  expect_gives(slicing(-1, INT64_MIN, -1), {}, {});
  expect_gives([](Builder& b, ValueId v) { return ops::slice(b, v, {{0, 3 - b.shape(v)[0], 9}}); },
               x, {3, 4});
}

TEST(Operators, PadsInEveryMode) {
  using enum ops::PadMode;
  const auto padding = [](int64_t before, int64_t after, ops::PadMode mode) {
    return [=](Builder& b, ValueId x) {
      return ops::pad(b, x, {{before}, {after}, mode, index_value(9)});
    };
  };
  expect_gives(padding(2, -1, Constant), {1, 2, 3}, {9, 9, 1, 2});
  expect_gives(padding(1, 1, Constant), {}, {9, 9});
  expect_gives(padding(-1, 2, Edge), {1, 2, 3}, {2, 3, 3, 3});
  expect_gives(padding(2, 1, Reflect), {1, 2, 3}, {3, 2, 1, 2, 3, 2});
  expect_gives(padding(5, 0, Reflect), {1, 2, 3}, {2, 1, 2, 3, 2, 1, 2, 3});
  expect_gives(padding(1, 1, Reflect), {7}, {7, 7, 7});
  expect_gives(padding(4, 1, Wrap), {1, 2, 3}, {3, 1, 2, 3, 1, 2, 3, 1});
}

TEST(Operators, NoPoolingWindowStartsInThePaddingAfterTheData) {
  const auto pooling = [](int64_t padding) {
    return [=](Builder& b, ValueId x) {
      const ops::Window window{.strides = {2}, .pad_before = {padding}, .pad_after = {padding}};
      return ops::max_pool(b, ops::expand_dims(b, x, {0, 1}), {{2}, window, true});
    };
  };
  expect_gives(pooling(1), {-1, -2, -3, -4, -5}, {-1, -2, -4});
  expect_gives(pooling(0), {-1, -2, -3, -4, -5}, {-1, -3, -5});
}

TEST(Operators, IndicesCountFromTheEnd) {
  const VectorOperator gather = [](Builder& b, ValueId x) { return ops::take(b, x, x, 0); };
  const VectorOperator scatter = [](Builder& b, ValueId x) {
    return ops::scatter_elements(b, x, x, x, 0, ScalarOp::Add);
  };
  expect_gives(gather, {-1, 0, -2}, {-2, -1, 0});
  expect_gives(scatter, {-1, -1, 1}, {-1, 0, -1});
  for (const VectorOperator& op : {gather, scatter}) {
    EXPECT_EQ(error_from([&] { expect_gives(op, {0, -3}, {}); }),
              "index -3 is out of range for a dimension of size 2");
  }
}

TEST(Operators, SizesThatDependOnData) {
  for (const auto& [x, positions] : {std::pair<Integers, Integers>{{0, 4, 0, -1, 0}, {1, 3}},
                                     {{7, 7}, {0, 1}},
                                     {{0}, {}},
                                     {{}, {}}}) {
    expect_gives(ops::nonzero, x, positions);
  }
  expect_gives([](Builder& b, ValueId x) { return ops::compress(b, x, x, 0); }, {0, 4, 5}, {4, 5});
}

TEST(Operators, TiesAndDirections) {
  const Integers x{2, 5, 1, 5};
  const auto largest = [](int64_t k) {
    return [=](Builder& b, ValueId v) { return ops::top_k(b, v, k, 0, true).indices; };
  };
  expect_gives(largest(1), x, {1});
  expect_gives(largest(3), x, {1, 3, 0});
  expect_gives(
      [](Builder& b, ValueId v) { return ops::arg_extreme(b, ScalarOp::Max, v, {.last = true}); },
      x, {3});
  expect_gives(
      [](Builder& b, ValueId v) { return ops::cumulative(b, ScalarOp::Add, v, {0, true, true}); },
      x, {11, 6, 5, 0});
}

TEST(Operators, IntegersStayExact) {
  constexpr int64_t kOdd = (int64_t{1} << 53) + 1;
  const auto by_four = [](Scalar (*formula)(const Scalar&, const Scalar&)) {
    return [=](Builder& b, ValueId x) {
      return ops::elementwise(b, x, [&](const Scalar& v) { return formula(v, index_value(4)); });
    };
  };
  expect_gives(by_four(ops::floor_mod), {-7, kOdd}, {1, 1});
  expect_gives(by_four(ops::floor_quotient), {-7, kOdd * 4}, {-2, kOdd});
}

}  // namespace
}  // namespace insitu
