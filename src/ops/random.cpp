#include "ops/random.h"

#include <numbers>

#include "ops/formulas.h"

namespace insitu::ops {
namespace {

Scalar word(uint64_t bits) { return constant_bits(DType::U64, bits); }

Scalar shifted_down(const Scalar& x, uint64_t bits) {
  return binary(ScalarOp::ShiftRight, x, word(bits));
}

Scalar split_mix(Scalar x) {
  x = binary(ScalarOp::Xor, x, shifted_down(x, 30)) * word(0xBF58476D1CE4E5B9);
  x = binary(ScalarOp::Xor, x, shifted_down(x, 27)) * word(0x94D049BB133111EB);
  return binary(ScalarOp::Xor, x, shifted_down(x, 31));
}

Scalar random_bits(uint64_t seed, const Indices& indices, const Indices& shape) {
  const Scalar counter = cast(DType::U64, index_value(linearize(indices, shape) + 1));
  return split_mix(split_mix(word(seed)) + counter * word(0x9E3779B97F4A7C15));
}

/// The low 24 bits, as a number in [0, 1).
Scalar unit_fraction(const Scalar& bits, DType dtype) {
  constexpr uint64_t kSteps = 1 << 24;
  return cast(dtype, cast(DType::I32, bits & word(kSteps - 1))) * number(dtype, 1.0 / kSteps);
}

}  // namespace

ValueId random_uniform(Builder& builder, const TensorType& type, uint64_t seed, double low,
                       double high) {
  return builder.compute(type.shape, [&](const Indices& i) {
    const Scalar unit = unit_fraction(random_bits(seed, i, type.shape), working_type(type.dtype));
    return cast(type.dtype, like(unit, low) + unit * like(unit, high - low));
  });
}

ValueId random_normal(Builder& builder, const TensorType& type, uint64_t seed, double mean,
                      double deviation) {
  // The Box-Muller transform, of the two halves of one draw.
  return builder.compute(type.shape, [&](const Indices& i) {
    const Scalar bits = random_bits(seed, i, type.shape);
    const Scalar u = unit_fraction(bits, working_type(type.dtype));
    const Scalar v = unit_fraction(shifted_down(bits, 32), u.dtype());
    const Scalar radius = unary(ScalarOp::Sqrt, like(u, -2) * unary(ScalarOp::Log, like(u, 1) - u));
    const Scalar standard = radius * unary(ScalarOp::Cos, like(v, 2 * std::numbers::pi) * v);
    return cast(type.dtype, like(u, mean) + like(u, deviation) * standard);
  });
}

}  // namespace insitu::ops
