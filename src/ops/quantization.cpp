#include "ops/quantization.h"

namespace insitu::ops {

ValueId rounded_to_bytes(Builder& builder, ValueId x, int64_t block) {
  const Indices& shape = builder.shape(x);
  const size_t last = shape.size() - 1;
  const auto real = [&](const Indices& i) { return cast(DType::F32, builder.at(x, i)); };
  const ValueId scales =
      builder.compute(replaced(shape, last, floor_div(shape[last], block)), [&](const Indices& i) {
        const Scalar largest = reduce(ScalarOp::Max, {block}, [&](const Indices& k) {
          // Sizes are ordered as their bits are, and NaN lies above them all.
          const Scalar bits = bitcast(DType::I32, real(replaced(i, last, i[last] * block + k[0])));
          return bits & integer(DType::I32, INT32_MAX);
        });
        return bitcast(DType::F32, largest) / number(DType::F32, INT8_MAX);
      });
  const auto scale = [&](const Indices& i) {
    return builder.at(scales, replaced(i, last, floor_div(i[last], block)));
  };
  const ValueId codes = builder.compute(shape, [&](const Indices& i) {
    return cast(DType::I8, unary(ScalarOp::Round, real(i) / scale(i)));
  });
  return builder.compute(
      shape, [&](const Indices& i) { return cast(DType::F32, builder.at(codes, i)) * scale(i); });
}

}  // namespace insitu::ops
