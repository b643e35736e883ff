#include <random>

#include "helpers.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/reduction.h"

namespace insitu {
namespace {

ValueId whole_number(Builder& b, const Index& value) { return ops::from_indices(b, {value}, {}); }

TEST(Builder, MadeUpNamesGiveWayToTheUsers) {
  Builder b;
  b.set_origin("R.nn.relu", {});
  const ValueId x = b.input("x", {DType::F32, {2}});
  const ValueIds values{ops::copy(b, x), ops::copy(b, x), ops::copy(b, x), ops::copy(b, x)};
  b.set_name(values[1], "x");
  b.set_name(values[2], "relu_1");
  b.set_name(values[3], "x_1");
  const Graph graph = b.finish({}, {});
  std::vector<std::string> names;
  for (const Value& value : graph.values) names.push_back(value.name);
  EXPECT_EQ(names, (std::vector<std::string>{"x", "relu_2", "x_2", "relu_1", "x_1"}));
}

TEST(Builder, ShapeArithmeticBecomesSymbolic) {
  Builder b;
  const Index n = b.input_size("n");
  const ValueId x = b.input("x", {DType::I64, {n, 6}});
  const ValueId shape = ops::concat(b, {ops::shape_of(b, x), b.constant(int_vector({-1}))}, 0);
  const ValueId open = ops::binary(b, ScalarOp::Equal, shape, whole_number(b, -1));
  EXPECT_EQ(b.try_elements(ops::where(b, open, whole_number(b, 1), shape)), (Indices{n, 6, 1}));
  EXPECT_EQ(b.try_elements(ops::reduce(b, ScalarOp::Mul, shape, {{0}})), Indices{n * -6});
  EXPECT_EQ(b.try_elements(ops::take(b, shape, b.constant(int_vector({-2, 0})), 0)),
            (Indices{6, n}));

  const ValueId range = ops::arange(b, index_value(3), index_value(2), n + 1);
  EXPECT_EQ(b.try_elements(ops::take(b, range, whole_number(b, -1), 0)), Indices{n * 2 + 3});

  const ValueId width = ops::cast(b, ops::take(b, shape, whole_number(b, 1), 0), DType::F32);
  const Tensor halved = b.try_constant(ops::elementwise(b, width, [](const Scalar& v) {
                           return v * ops::like(v, 0.25);
                         })).value_or(Tensor::allocate(DType::F32, {0}));
  EXPECT_EQ(contents<float>(halved), std::vector{1.5F});
  EXPECT_FALSE(b.try_constant(shape));
  EXPECT_TRUE(b.inputs_behind(shape).empty());

  const ValueId sum = ops::reduce(b, ScalarOp::Add, x, {{0}});
  EXPECT_FALSE(b.try_elements(sum));
  EXPECT_EQ(b.inputs_behind(sum), std::vector<std::string>{"x"});
}

ValueId random_arithmetic(Builder& b, std::mt19937& random, const Indices& sizes, int depth) {
  using enum ScalarOp;
  const auto below = [&](size_t count) { return random() % count; };
  if (depth == 0) {
    return whole_number(
        b, below(2) == 0 ? sizes[below(sizes.size())] : static_cast<int64_t>(below(9)) - 4);
  }
  const ValueId left = random_arithmetic(b, random, sizes, depth - 1);
  const ValueId right = random_arithmetic(b, random, sizes, depth - 1);
  const std::vector<ScalarOp> plain{Add, Sub, Mul, Div, Rem, Min, Max};
  const size_t kind = below(plain.size() + 5);
  if (kind < plain.size()) return ops::binary(b, plain[kind], left, right);
  return ops::elementwise(b, left, right, [&](const Scalar& x, const Scalar& y) {
    const Scalar real = cast(DType::F32, x) * number(DType::F32, 0.75);
    const ops::Scalars formulas{ops::floor_mod(x, y), ops::floor_quotient(x, y),
                                select(less(x, y) | equal(x, index_value(2)), x, -y),
                                cast(DType::I64, unary(Ceil, real)), cast(DType::I64, real)};
    return formulas[kind - plain.size()];
  });
}

TEST(Builder, SymbolicElementsAgreeWithTheKernels) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  int compared = 0;
  for (int trial = 0; trial < 300; ++trial) {
    Builder b;
    const Indices sizes{b.input_size("n"), b.input_size("m")};
    b.input("x", {DType::Bool, sizes});
    const ValueId value = random_arithmetic(b, random, sizes, 1 + trial % 3);
    const std::optional<Indices> elements = b.try_elements(value);
    if (!elements) continue;
    const Graph graph = b.finish({value}, {"y"});
    for (const auto& [n, m] : {std::pair{1, 1}, {2, 7}, {5, 3}, {0, 2}, {3, 0}}) {
      const std::vector<Tensor> inputs{Tensor::allocate(DType::Bool, {n, m})};
      Tensor result;
      const std::string refusal = error_from([&] { result = interpret(graph, inputs)[0]; });
      if (refusal.find("divide by zero") != std::string::npos) continue;
      ++compared;
      ASSERT_EQ(contents(result), evaluate(*elements, SizeValues{{"n", n}, {"m", m}}))
          << to_string(*elements) << " at " << n << ", " << m << "\n"
          << to_string(graph);
    }
  }
  EXPECT_GT(compared, 1000);
}

TEST(Builder, FoldsALongChainWithoutRecursion) {
  constexpr int64_t kLength = 30000;
  Builder b;
  const ValueId one = whole_number(b, 1);
  ValueId total = one;
  for (int64_t i = 1; i < kLength; ++i) total = ops::binary(b, ScalarOp::Add, total, one);
  EXPECT_EQ(b.try_elements(total), Indices{kLength});
}

TEST(Builder, ShapeErrorsGiveTheOperatorTheDimensionAndBothSizes) {
  Builder b;
  const ValueId x = b.input("x", {DType::I64, {3}});
  const ValueId y = b.input("y", {DType::I64, {b.input_size("n")}});
  b.set_origin("add", {.file = "m.relax", .line = 2, .column = 5});
  EXPECT_EQ(error_from([&] { ops::binary(b, ScalarOp::Add, x, b.constant(int_vector({1, 2}))); }),
            "m.relax:2:5: error: add: the shapes [3] and [2] do not broadcast in dimension 0: 3 is "
            "not 2");
  const Graph graph = b.finish({ops::binary(b, ScalarOp::Add, x, y)}, {"z"});
  EXPECT_NE(error_from([&] {
              interpret(graph, {int_vector({1, 2, 3}), int_vector({1, 2})});
            }).find("3 is not 2"),
            std::string::npos);
}

}  // namespace
}  // namespace insitu
