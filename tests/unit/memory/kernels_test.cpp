// Kernels that no operator makes, to show that memory facts come from the kernel alone.

#include <gtest/gtest.h>

#include "harness.h"
#include "ops/elementwise.h"
#include "ops/loop.h"
#include "ops/reduction.h"
#include "random_graph.h"

namespace insitu::testing {
namespace {

constexpr DType kElement = DType::I32;

class Kernels : public ::testing::Test {
 protected:
  ValueId negate(ValueId x) { return ops::unary(b, ScalarOp::Neg, x); }
  ValueId temporary(Indices shape) { return negate(b.input("x", {kElement, std::move(shape)})); }
  ValueId row_sums(ValueId x) { return ops::reduce(b, ScalarOp::Add, x, {{-1}}); }

  /// Two movement operators that the planner has never heard of.
  ValueId diagonal(ValueId x) {
    return b.compute({b.shape(x)[0]}, [&](const Indices& i) { return b.at(x, {i[0], i[0]}); });
  }
  ValueId windows(ValueId x, int64_t width) {
    return b.compute({b.shape(x)[0] - width + 1, width},
                     [&](const Indices& i) { return b.at(x, {i[0] + i[1]}); });
  }

  /// Stages the row `row(i)` of `x`, and gives `width` weighted sums of it.
  ValueId staged_rows(ValueId x, const Index& width,
                      const std::function<Index(const Index&)>& row) {
    Indices stage = make_axes(b.shape(x));
    Kernel kernel{.operands = {b.type(x)}, .result = {kElement, {b.shape(x)[0], width}}};
    kernel.locals.push_back({stage, -load(Source::operand(0), kElement, stage)});
    Indices at = make_axes(kernel.result.shape);
    Scalar sum = reduce(ScalarOp::Add, {b.shape(x)[1]}, [&](const Indices& k) {
      return load(Source::local(0), kElement, {row(at[0]), k[0]}) *
             cast(kElement, index_value(k[0] * at[1] + 1));
    });
    kernel.pieces.push_back({at, at, sum});
    TensorType type = kernel.result;
    return b.add({.op = std::move(kernel), .operands = {x}}, {type})[0];
  }

  /// Also follows the plan byte by byte, and runs it under the sanitizer.
  void plan_for(const ValueIds& outputs) {
    std::vector<std::string> names;
    while (names.size() < outputs.size()) names.push_back(fmt::format("output{}", names.size()));
    Graph graph = b.finish(outputs, names);
    for (Symbol& symbol : graph.symbols) symbol.typical = 100'000;
    Random random(7);
    std::vector<Tensor> inputs = random_inputs(graph, random);
    plan = expect_sound_plan(graph, inputs, {.reorder = false});
    EXPECT_TRUE(same_bytes(run_generated_code(plan, inputs, true), interpret(graph, inputs)));
  }

  bool share(ValueId one, ValueId other) const {
    return plan.regions[one].storage == plan.regions[other].storage;
  }
  Refusal::Cause cause(ValueId value) const { return plan.decisions[value].refusals.at(0).cause; }

  Builder b;
  Plan plan;
};

TEST_F(Kernels, ANewMovementOperatorIsAViewAndIsKeptFromHarm) {
  ValueId a = temporary({5, 5});
  ValueId d = diagonal(a);
  ValueId negated = negate(a);
  plan_for({row_sums(negated), row_sums(d)});
  EXPECT_EQ(plan.decisions[d].view_of, a);
  EXPECT_EQ(plan.regions[d].strides, Indices{24});
  EXPECT_FALSE(share(negated, a));
  EXPECT_EQ(cause(negated), Refusal::Cause::Live);
  EXPECT_EQ(plan.decisions[negated].refusals[0].witness, d);
}

TEST_F(Kernels, ANewMovementOperatorIsOverwrittenOnceItIsDead) {
  ValueId a = temporary({5, 5});
  ValueId d = diagonal(a);
  ValueId negated = negate(d);
  plan_for({row_sums(negated)});
  EXPECT_EQ(plan.decisions[negated].overwrites, d);
  EXPECT_TRUE(share(negated, a));
}

TEST_F(Kernels, OverlappingWindowsAreAViewThatIsNeverWritten) {
  ValueId a = temporary({9});
  ValueId w = windows(a, 3);
  ValueId negated = negate(w);
  plan_for({row_sums(negated)});
  EXPECT_EQ(plan.regions[w].strides, (Indices{4, 4}));
  EXPECT_FALSE(share(negated, a));
  EXPECT_EQ(cause(negated), Refusal::Cause::Repeats);
}

TEST_F(Kernels, ARotationHasNoStridesAndStaysACopy) {
  ValueId a = temporary({9});
  ValueId rotated = b.compute({9}, [&](const Indices& i) { return b.at(a, {mod(i[0] + 2, 9)}); });
  plan_for({row_sums(rotated)});
  EXPECT_FALSE(share(rotated, a));
  EXPECT_EQ(cause(rotated), Refusal::Cause::NoStrides);
}

class StagedRows : public Kernels, public ::testing::WithParamInterface<int64_t> {};

TEST_P(StagedRows, RunInPlaceAtAnyWidth) {
  ValueId a = temporary({b.input_size("n"), 16});
  ValueId result = staged_rows(a, GetParam(), [](const Index& i) { return i; });
  plan_for({row_sums(result)});
  EXPECT_EQ(plan.decisions[result].overwrites, a);
  EXPECT_EQ(plan.regions[result].strides[0], 4 * std::max<int64_t>(GetParam(), 16));
}

INSTANTIATE_TEST_SUITE_P(Widths, StagedRows, ::testing::Values(8, 16, 32));

TEST_F(Kernels, ATileThatStagesAnotherTilesRowsIsNotInPlace) {
  Index n = b.input_size("n");
  ValueId a = temporary({n, 16});
  ValueId result = staged_rows(a, 16, [&](const Index& i) { return n - 1 - i; });
  plan_for({row_sums(result)});
  EXPECT_FALSE(share(result, a));
  EXPECT_EQ(cause(result), Refusal::Cause::OwnRead);
}

class Trips : public Kernels, public ::testing::WithParamInterface<int64_t> {};

TEST_P(Trips, ALoopDoesNotOverwriteAValueFromBeforeIt) {
  ValueId a = temporary({7});
  ValueId inner;
  ValueId next;
  ValueId carried;
  ValueIds last =
      ops::counted_loop(b, GetParam(), {negate(a)}, [&](const Index&, const ValueIds& c) {
        inner = negate(a);
        carried = c[0];
        next = ops::binary(b, ScalarOp::Mul, c[0], inner);
        return ValueIds{next};
      });
  plan_for(last);
  EXPECT_FALSE(share(inner, a));
  EXPECT_EQ(plan.decisions[next].overwrites, carried);
}

TEST_P(Trips, CarriedValuesMaySwap) {
  ValueId a = temporary({7});
  ValueIds last =
      ops::counted_loop(b, GetParam(), {a, negate(a)},
                        [](const Index&, const ValueIds& c) { return ValueIds{c[1], c[0]}; });
  plan_for(last);
  EXPECT_FALSE(share(last[0], last[1]));
}

INSTANTIATE_TEST_SUITE_P(Counts, Trips, ::testing::Range<int64_t>(0, 4));

}  // namespace
}  // namespace insitu::testing
