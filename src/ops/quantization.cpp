#include "ops/quantization.h"

namespace insitu::ops {
namespace {

ValueId block_scales(Builder& builder, ValueId x, int64_t block) {
  const Indices& shape = builder.shape(x);
  const size_t last = shape.size() - 1;
  const auto real = [&](const Indices& i) { return cast(DType::F32, builder.at(x, i)); };
  return builder.compute(
      replaced(shape, last, floor_div(shape[last], block)), [&](const Indices& i) {
        const Scalar largest = reduce(ScalarOp::Max, {block}, [&](const Indices& k) {
          // Sizes are ordered as their bits are, and NaN lies above them all.
          const Scalar bits = bitcast(DType::I32, real(replaced(i, last, i[last] * block + k[0])));
          return bits & integer(DType::I32, INT32_MAX);
        });
        return bitcast(DType::F32, largest) / number(DType::F32, INT8_MAX);
      });
}

}  // namespace

ValueId rounded_to_bytes(Builder& builder, ValueId x, int64_t block) {
  const Indices& shape = builder.shape(x);
  const size_t last = shape.size() - 1;
  const auto real = [&](const Indices& i) { return cast(DType::F32, builder.at(x, i)); };
  const ValueId scales = block_scales(builder, x, block);
  const auto scale = [&](const Indices& i) {
    return builder.at(scales, replaced(i, last, floor_div(i[last], block)));
  };
  const ValueId codes = builder.compute(shape, [&](const Indices& i) {
    return cast(DType::I8, unary(ScalarOp::Round, real(i) / scale(i)));
  });
  return builder.compute(
      shape, [&](const Indices& i) { return cast(DType::F32, builder.at(codes, i)) * scale(i); });
}

ValueId split_into_bytes(Builder& builder, ValueId row, int64_t block) {
  constexpr int64_t kRows = 3;
  // What rounding leaves is at most half a step, which becomes the largest code of the next row.
  const Scalar finer = number(DType::F32, 2 * INT8_MAX);
  const auto of_row = [](const Index& number, const std::function<Scalar(const Scalar&)>& next,
                         Scalar value) {
    Scalar chosen = value;
    for (int64_t later = 1; later < kRows; ++later) {
      value = next(value);
      chosen = select(equal(index_value(number), index_value(later)), value, chosen);
    }
    return chosen;
  };
  const Indices shape = {kRows, builder.shape(row)[1]};
  const ValueId first_scales = block_scales(builder, row, block);
  const ValueId codes = builder.compute(shape, [&](const Indices& i) {
    const Scalar steps = cast(DType::F32, builder.at(row, {0, i[1]})) /
                         builder.at(first_scales, {0, floor_div(i[1], block)});
    const auto rest = [&](const Scalar& x) { return (x - unary(ScalarOp::Round, x)) * finer; };
    return cast(DType::I8, unary(ScalarOp::Round, of_row(i[0], rest, steps)));
  });
  const ValueId scales =
      builder.compute({kRows, floor_div(shape[1], block)}, [&](const Indices& i) {
        return of_row(
            i[0], [&](const Scalar& scale) { return scale / finer; },
            builder.at(first_scales, {0, i[1]}));
      });
  return builder.compute(shape, [&](const Indices& i) {
    return cast(DType::F32, builder.at(codes, i)) *
           builder.at(scales, {i[0], floor_div(i[1], block)});
  });
}

}  // namespace insitu::ops
