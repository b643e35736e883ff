#include "onnx/narrow.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/formulas.h"

namespace insitu::onnx {
namespace {

using enum NarrowType::Kind;
using ops::like;

constexpr std::array<NarrowType, 10> kNarrowTypes = {{
    {17, "float8_e4m3fn", NanAtTop, 8, 3, 7},
    {18, "float8_e4m3fnuz", NanAtNegZero, 8, 3, 8},
    {19, "float8_e5m2", Ieee, 8, 2, 15},
    {20, "float8_e5m2fnuz", NanAtNegZero, 8, 2, 16},
    {21, "uint4", Unsigned, 4},
    {22, "int4", Signed, 4},
    {23, "float4_e2m1fn", Finite, 4, 1, 1},
    {24, "float8_e8m0fnu", PowerOfTwo, 8, 0, 127},
    {25, "uint2", Unsigned, 2},
    {26, "int2", Signed, 2},
}};

/// The layout of float32 or float64.
struct WideFormat {
  DType word;
  int fraction_bits;
  int bias;
};
constexpr WideFormat kSingle{DType::I32, 23, 127};
constexpr WideFormat kDouble{DType::I64, 52, 1023};

Scalar word(const Scalar& x, int64_t value) { return integer(x.dtype(), value); }
Scalar shifted_left(const Scalar& x, int count) {
  return binary(ScalarOp::ShiftLeft, x, word(x, count));
}
Scalar shifted_right(const Scalar& x, int count) {
  return binary(ScalarOp::ShiftRight, x, word(x, count));
}

int64_t sign_bit(const NarrowType& type) { return int64_t{1} << (type.bits - 1); }

/// The code of the largest finite value.
int64_t largest_code(const NarrowType& type) {
  if (type.kind == Ieee) return sign_bit(type) - (1 << type.fraction_bits) - 1;
  return sign_bit(type) - (type.kind == NanAtTop ? 2 : 1);
}

/// The distance between subnormal values.
double smallest_step(const NarrowType& type) {
  return std::ldexp(1.0, 1 - type.bias - type.fraction_bits);
}

Scalar decode_signed_float(const NarrowType& type, const Scalar& code) {
  const Scalar nan = number(DType::F32, NAN);
  const Scalar magnitude = code & word(code, sign_bit(type) - 1);
  const Scalar rebiased =
      magnitude + word(code, int64_t{kSingle.bias - type.bias} << type.fraction_bits);
  Scalar value = select(
      less(magnitude, word(code, 1 << type.fraction_bits)),
      cast(DType::F32, magnitude) * like(nan, smallest_step(type)),
      bitcast(DType::F32, shifted_left(rebiased, kSingle.fraction_bits - type.fraction_bits)));
  const Scalar largest = word(code, largest_code(type));
  if (type.kind == Ieee || type.kind == NanAtTop) {
    value = select(less(largest, magnitude), nan, value);
  }
  if (type.kind == Ieee) {
    value = select(equal(magnitude, largest + word(code, 1)), like(nan, INFINITY), value);
  }
  const Scalar sign = shifted_left(code & word(code, sign_bit(type)), 32 - type.bits);
  value = bitcast(DType::F32, bitcast(DType::I32, value) | sign);
  if (type.kind != NanAtNegZero) return value;
  return select(equal(code, word(code, sign_bit(type))), nan, value);
}

Scalar decode_power_of_two(const Scalar& code) {
  // Code 0 is 2^-127, which is subnormal in float32.
  const Scalar bits = max(shifted_left(code, kSingle.fraction_bits), word(code, 1 << 22));
  return select(equal(code, word(code, 255)), number(DType::F32, NAN), bitcast(DType::F32, bits));
}

/// The code of the value nearest to the float `size`, as if the exponent had no upper limit.
Scalar rounded_magnitude(const NarrowType& type, const Scalar& size, const WideFormat& wide) {
  const Scalar bits = bitcast(wide.word, size);
  const int dropped = wide.fraction_bits - type.fraction_bits;
  const Scalar odd = shifted_right(bits, dropped) & word(bits, 1);
  // A carry out of the fraction raises the exponent.
  const Scalar kept =
      shifted_right(bits + word(bits, (int64_t{1} << (dropped - 1)) - 1) + odd, dropped);
  const Scalar steps = unary(ScalarOp::Round, size * like(size, 1 / smallest_step(type)));
  return select(less(size, like(size, std::ldexp(1.0, 1 - type.bias))), cast(wide.word, steps),
                kept - word(bits, int64_t{wide.bias - type.bias} << type.fraction_bits));
}

Scalar encode_signed_float(const NarrowType& type, const Scalar& x, bool saturate) {
  const WideFormat& wide = x.dtype() == DType::F64 ? kDouble : kSingle;
  const bool clamps = saturate || type.kind == Finite;
  // The code after the largest is the infinity, or else NaN.
  const Scalar limit = integer(wide.word, largest_code(type) + (clamps ? 0 : 1));
  const Scalar magnitude = min(rounded_magnitude(type, unary(ScalarOp::Abs, x), wide), limit);
  const Scalar zero = word(limit, 0);
  Scalar negative = less(bitcast(wide.word, x), zero);
  if (type.kind == NanAtNegZero) negative = negative & less(zero, magnitude);
  const Scalar sign = select(negative, word(limit, sign_bit(type)), zero);
  const bool nan_at_top = type.kind == Ieee || type.kind == NanAtTop;
  const Scalar nan = word(limit, sign_bit(type) - (nan_at_top ? 1 : 0));
  return select(ops::is_nan(x), nan, magnitude) | sign;
}

Scalar encode_power_of_two(const NarrowType& type, const Scalar& x, const Narrowing& options) {
  const Scalar size = unary(ScalarOp::Abs, cast(DType::F64, x));
  const Scalar held = ops::clip(size, like(size, std::ldexp(1.0, -type.bias)),
                                like(size, std::ldexp(1.0, type.bias)));
  const int64_t unit = int64_t{1} << kDouble.fraction_bits;
  int64_t raise = 0;
  if (options.direction == Narrowing::Direction::Up) raise = unit - 1;
  if (options.direction == Narrowing::Direction::Nearest) raise = unit / 2;
  const Scalar bits = bitcast(kDouble.word, held);
  const Scalar code = shifted_right(bits + word(bits, raise), kDouble.fraction_bits) -
                      word(bits, kDouble.bias - type.bias);
  return select(options.saturate ? ops::is_nan(size) : ~equal(held, size), word(bits, 255), code);
}

}  // namespace

const NarrowType* find_narrow_type(int64_t element_type) {
  const auto* found = std::ranges::find(kNarrowTypes, element_type, &NarrowType::element_type);
  return found != kNarrowTypes.end() ? found : nullptr;
}

Scalar decode(const NarrowType& type, const Scalar& code) {
  const Scalar bits = cast(DType::I32, code);
  if (type.kind == Unsigned) return code & word(code, type.highest());
  if (type.kind == Signed) {
    return cast(DType::I8, shifted_right(shifted_left(bits, 32 - type.bits), 32 - type.bits));
  }
  return type.kind == PowerOfTwo ? decode_power_of_two(bits) : decode_signed_float(type, bits);
}

Scalar encode(const NarrowType& type, const Scalar& x, const Narrowing& options) {
  if (type.is_integer()) {
    const Scalar whole = is_float(x.dtype()) ? unary(ScalarOp::Round, ops::widen(x)) : x;
    return cast(DType::U8, cast(DType::I32, whole) & integer(DType::I32, (1 << type.bits) - 1));
  }
  if (type.kind == PowerOfTwo) return cast(DType::U8, encode_power_of_two(type, x, options));
  // A float64 is rounded once. An integer that float32 would round is past every such type's range.
  const Scalar real = x.dtype() == DType::F64 ? x : cast(DType::F32, x);
  return cast(DType::U8, encode_signed_float(type, real, options.saturate));
}

Scalar bit_field(const Scalar& byte, const Index& position, int64_t bits) {
  const Scalar shift = cast(DType::I32, index_value(position * bits));
  return binary(ScalarOp::ShiftRight, cast(DType::I32, byte), shift) & word(shift, (1 << bits) - 1);
}

ValueId stored_value(Builder& builder, const TensorProto& stored) {
  ensure(stored.tensor.has_value(), "the tensor's contents were read");
  const ValueId bytes = builder.constant(stored.tensor.value_or(Tensor()));
  const NarrowType* type = find_narrow_type(stored.element_type);
  if (type == nullptr || type->per_byte() == 1) return bytes;
  const Indices shape(stored.packed_shape.begin(), stored.packed_shape.end());
  return builder.compute(shape, [&](const Indices& i) {
    const Index position = linearize(i, shape);
    const Scalar byte = builder.at(bytes, {floor_div(position, type->per_byte())});
    return cast(DType::U8, bit_field(byte, mod(position, type->per_byte()), type->bits));
  });
}

}  // namespace insitu::onnx
