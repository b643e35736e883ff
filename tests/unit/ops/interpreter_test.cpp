#include <cmath>
#include <limits>
#include <numeric>

#include "helpers.h"

namespace insitu {
namespace {

Tensor run_plain(const Indices& shape, const std::vector<Tensor>& operands,
                 const std::function<Scalar(const Indices&)>& body) {
  const Indices axes = make_axes(shape);
  Kernel kernel{.pieces = {{axes, axes, body(axes)}}};
  kernel.result = {kernel.pieces[0].body.dtype(), shape};
  for (const Tensor& operand : operands) {
    kernel.operands.push_back({operand.dtype, Indices(operand.shape.begin(), operand.shape.end())});
  }
  return interpret(kernel, operands);
}

double value_of(const Scalar& scalar) {
  return contents<double>(
      run_plain({}, {}, [&](const Indices&) { return cast(DType::F64, scalar); }))[0];
}

Scalar first_operand(const Indices& indices) {
  return load(Source::operand(0), DType::I64, indices);
}

TEST(Interpreter, IntegerArithmeticIsTotal) {
  using enum ScalarOp;
  struct Row {
    ScalarOp op;
    DType dtype;
    int64_t a;
    int64_t b;
    double result;
  };
  const std::vector<Row> rows{
      {Add, DType::I8, 127, 1, -128},
      {Sub, DType::U8, 0, 1, 255},
      {Div, DType::I32, -7, 2, -3},
      {Div, DType::I32, 7, 0, 0},
      {Rem, DType::I32, -7, 4, -3},
      {Rem, DType::U16, 7, 0, 0},
      {Div, DType::I64, INT64_MIN, -1, -0x1p63},
      {Rem, DType::I64, INT64_MIN, -1, 0},
      {Div, DType::U64, -1, -1, 1},
      {Max, DType::U32, -1, 1, 4294967295.0},
      {Pow, DType::I16, -3, 3, -27},
      {Pow, DType::I32, 2, -1, 0},
      {Pow, DType::I32, -1, -3, -1},
      {ShiftLeft, DType::I8, 1, 8, 0},
      {ShiftLeft, DType::I8, 1, -1, 0},
      {ShiftRight, DType::I8, -8, 9, -1},
      {ShiftRight, DType::U8, 128, 7, 1},
      {Less, DType::I8, -1, 0, 1},
  };
  for (const Row& row : rows) {
    EXPECT_EQ(value_of(binary(row.op, integer(row.dtype, row.a), integer(row.dtype, row.b))),
              row.result)
        << to_string(row.op) << " of " << row.a << " and " << row.b;
  }
}

TEST(Interpreter, FloatsRoundSaturateAndPropagateNan) {
  const auto single = [](double value) { return number(DType::F32, value); };
  const Scalar nan = single(std::numeric_limits<double>::quiet_NaN());
  EXPECT_EQ(value_of(cast(DType::I32, nan)), 0);
  EXPECT_EQ(value_of(cast(DType::I8, single(300))), 127);
  EXPECT_EQ(value_of(cast(DType::U8, single(-3))), 0);
  EXPECT_EQ(value_of(cast(DType::I64, single(-1e30))), -0x1p63);
  EXPECT_EQ(value_of(cast(DType::I16, single(-2.9))), -2);
  EXPECT_EQ(value_of(cast(DType::Bool, nan)), 1);
  EXPECT_EQ(value_of(unary(ScalarOp::Round, single(2.5))), 2);
  EXPECT_EQ(value_of(number(DType::F16, 2048) + number(DType::F16, 1)), 2048);
  EXPECT_EQ(value_of(less_equal(nan, nan)), 0);
  for (const ScalarOp op : {ScalarOp::Min, ScalarOp::Max}) {
    EXPECT_TRUE(std::isnan(value_of(binary(op, nan, single(1)))));
    EXPECT_TRUE(std::isnan(value_of(binary(op, single(1), nan))));
  }
}

TEST(Interpreter, OnlyAGuardExcusesAStrayLoad) {
  const std::vector<Tensor> x{int_vector({5, 6})};
  const auto shifted = [&](auto choose) {
    return contents(run_plain({3}, x, [&](const Indices& i) {
      return choose(in_range(i[0], 1, 3), first_operand({i[0] - 1}), index_value(-1));
    }));
  };
  EXPECT_EQ(shifted(guard), (Integers{-1, 5, 6}));
  EXPECT_THROW(shifted([](auto... arguments) { return insitu::select(arguments...); }),
               InternalError);
}

TEST(Interpreter, ALookupOutOfRangeIsTheUsersError) {
  const auto self_indexed = [](const Indices& i) {
    return lookup(first_operand(i), 2, [](const Index& k) { return first_operand({k}); });
  };
  EXPECT_EQ(contents(run_plain({2}, {int_vector({1, 0})}, self_indexed)), (Integers{0, 1}));
  EXPECT_EQ(error_from([&] { run_plain({2}, {int_vector({1, 2})}, self_indexed); }),
            "index 2 is out of range for a dimension of size 2");
}

TEST(Interpreter, NestedReductionsOverAStridedOperand) {
  constexpr int64_t kRows = 300;  // More than one batch of points.
  Integers elements(kRows * 3);
  std::iota(elements.begin(), elements.end(), 0);
  Tensor transposed = tensor_of(DType::I64, {3, kRows}, elements);
  std::swap(transposed.shape[0], transposed.shape[1]);
  std::swap(transposed.strides[0], transposed.strides[1]);
  const Integers gaps = contents(run_plain({kRows}, {transposed}, [](const Indices& i) {
    const auto entry = [&](const Indices& k) { return first_operand({i[0], k[0]}); };
    return reduce(ScalarOp::Add, {3}, [&](const Indices& k) {
      return reduce(ScalarOp::Max, {3}, entry) * index_value(2) - entry(k);
    });
  }));
  for (int64_t row = 0; row < kRows; ++row) ASSERT_EQ(gaps[row], 3 * row + 9 * kRows);
}

}  // namespace
}  // namespace insitu
