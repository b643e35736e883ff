// The elementary functions of float32 are written out as vector code, to a relative error under
// 5e-7. fmod, and all of float64, are calls to libm, a lane at a time.

#include <limits>
#include <numbers>

#include "loops/arithmetic.h"

namespace insitu::loops {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// ln 2 in two parts, the first of which has so few bits that its multiples are exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;
// Adding 1.5 * 2^52 rounds to an integer, and leaves it in the low bits.
constexpr double kFloat64Rounder = 6755399441055744.0;

Register real_like(Register x, double value) { return x.writer->real(x.type, value); }

Register mul_add(Register a, Register b, Register c) {
  return a.writer->apply(Op::MulAdd, {a, b, c});
}

/// Coefficients from the highest power down.
Register horner(Register x, const std::vector<double>& coefficients) {
  Register sum;
  for (double coefficient : coefficients) {
    sum = sum ? mul_add(sum, x, real_like(x, coefficient)) : real_like(x, coefficient);
  }
  return sum;
}

Register magnitude(Register x) { return x.writer->apply(Op::Intrinsic, {x}, "fabs"); }

Register square_root(Register x) { return x.writer->apply(Op::Intrinsic, {x}, "sqrt"); }

Register not_a_number(Register like) {
  return real_like(like, std::numeric_limits<double>::quiet_NaN());
}

Register sign_bit(Register x) {
  Writer& w = *x.writer;
  return w.bitcast(DType::U32, x) & w.constant(x.type.with(DType::U32), int64_t{1} << 31);
}

/// `size`, which is not negative, with the sign of `x`.
Register with_sign_of(Register x, Register size) {
  Writer& w = *x.writer;
  return w.bitcast(DType::F32, w.bitcast(DType::U32, size) | sign_bit(x));
}

Register at_least(Register x, double least) {
  return select(less(x, real_like(x, least)), real_like(x, least), x);
}

Register at_most(Register x, double most) {
  return select(less(real_like(x, most), x), real_like(x, most), x);
}

/// For x = n ln 2 + r: r, and an integer whose low bits are n + `bias`.
std::pair<Register, Register> split_by_ln2(Register x, int bias) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  Register magic = real_like(x, 12582912.0 + bias);
  Register shifted = mul_add(x, real_like(x, std::numbers::log2e), magic);
  Register n = shifted - magic;
  return {mul_add(n, real_like(x, -kLn2Low), mul_add(n, real_like(x, -kLn2High), x)),
          x.writer->bitcast(DType::I32, shifted)};
}

Register with_exponent_field(Register field) {
  Writer& w = *field.writer;
  return w.bitcast(DType::F32, w.apply(Op::ShiftLeft, {field, w.constant(field.type, 23)}));
}

/// exp(x) * 2^`scale`, for a scale of 0 or -1.
Register vector_exp(Register x, int scale = 0) {
  auto [r, biased] = split_by_ln2(at_most(x, 90), 254 + scale);
  Register power = horner(r, {0.00139337096, 0.00836322061, 0.0416664644, 0.166665767, 0.5, 1, 1});
  // 2^n goes in two factors, since it need not fit in one even where the result does.
  Register half = x.writer->apply(Op::ShiftRight, {biased, x.writer->constant(biased.type, 1)});
  power = power * with_exponent_field(half) * with_exponent_field(biased - half);
  return select(less(x, real_like(x, -104)), real_like(x, 0), power);
}

/// The ends of the range give the exponent fields of zero and of infinity.
Register vector_rough_exp(Register x) {
  auto [r, biased] = split_by_ln2(at_most(at_least(x, -88), 89), 127);
  return horner(r, {0.00829030667, 0.0418979749, 0.166676372, 0.499991506, 0.999999702, 1}) *
         with_exponent_field(biased);
}

/// For a positive x = 2^n m, with m near 1: n and m.
std::pair<Register, Register> split_exponent(Register x) {
  Writer& w = *x.writer;
  Type word = x.type.with(DType::I32);
  Register tiny = less(x, real_like(x, std::numeric_limits<float>::min()));
  Register bits = w.bitcast(DType::I32, select(tiny, x * real_like(x, 1 << 24), x));
  constexpr int64_t kBitsOfRootHalf = 0x3F3504F3;
  Register exponent =
      w.apply(Op::ShiftRight, {bits - w.constant(word, kBitsOfRootHalf), w.constant(word, 23)});
  Register m =
      w.bitcast(DType::F32, bits - w.apply(Op::ShiftLeft, {exponent, w.constant(word, 23)}));
  Register n = w.convert(DType::F32, exponent) - select(tiny, real_like(x, 24), real_like(x, 0));
  return {n, m};
}

/// A logarithm of any x, given the `result` that holds where x is positive and finite.
Register with_ends_of_log(Register x, Register result) {
  Register not_positive =
      select(equal(x, real_like(x, 0)), real_like(x, -kInfinity), not_a_number(x));
  return select(less(real_like(x, 0), x), select(less(x, real_like(x, kInfinity)), result, x),
                not_positive);
}

/// log m = 2 atanh((m - 1) / (m + 1)).
Register vector_log(Register x) {
  auto [n, m] = split_exponent(x);
  Register s = (m - real_like(x, 1)) / (m + real_like(x, 1));
  Register series = s * horner(s * s, {2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2});
  return with_ends_of_log(
      x, mul_add(n, real_like(x, kLn2High), mul_add(n, real_like(x, kLn2Low), series)));
}

/// log2(2^n m) in float64, to a relative error near 1e-10, for the parts of `split_exponent`.
Register wide_log2(Register n, Register narrow) {
  Writer& w = *n.writer;
  Register m = w.convert(DType::F64, narrow);
  Register s = (m - real_like(m, 1)) / (m + real_like(m, 1));
  constexpr double kScale = 2 * std::numbers::log2e;
  Register series =
      horner(s * s, {kScale / 11, kScale / 9, kScale / 7, kScale / 5, kScale / 3, kScale});
  return mul_add(s, series, w.convert(DType::F64, n));
}

/// `scale` * log2(x). It rounds only once, so a result that float32 can hold is exact.
Register scaled_log2(Register x, double scale) {
  auto [n, m] = split_exponent(x);
  Register wide = wide_log2(n, m);
  return with_ends_of_log(x, x.writer->convert(DType::F32, wide * real_like(wide, scale)));
}

/// The quotient undoes what rounding 1 + x lost.
Register vector_log1p(Register x) {
  Register one = real_like(x, 1);
  Register sum = x + one;
  Register result = vector_log(sum) * (x / (sum - one));
  return select(equal(sum, one) | equal(x, real_like(x, kInfinity)), x, result);
}

Register vector_expm1(Register x) {
  Register series =
      x * horner(x, {1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1});
  Register small = less(magnitude(x), real_like(x, 0.5));
  return select(small, series, vector_exp(x) - real_like(x, 1));
}

/// x P(x^2) / Q(x^2), a minimax fit up to `limit`, past which the function rounds to 1.
Register odd_sigmoid(Register x, double limit, const std::vector<double>& numerator,
                     const std::vector<double>& denominator) {
  Register square = x * x;
  Register size = magnitude(x);
  Register fit = size * horner(square, numerator) / horner(square, denominator);
  Register one = real_like(x, 1);
  Register capped = select(less(real_like(x, limit), size), one, select(less(one, fit), one, fit));
  return with_sign_of(x, capped);
}

/// The angle in [0, pi / 2] of a point whose coordinates are not negative, and not both 0 or
/// both infinite. The polynomial is a minimax fit of atan up to 1.
Register first_quadrant_angle(Register y, Register x) {
  Register steep = less(x, y);
  Register t = select(steep, x, y) / select(steep, y, x);
  Register square = t * t;
  Register angle = mul_add(t * square,
                           horner(square, {0.00292068464, -0.0163678993, 0.043211814, -0.0755221024,
                                           0.106660031, -0.142110556, 0.199937731, -0.333331525}),
                           t);
  return select(steep, real_like(angle, std::numbers::pi / 2) - angle, angle);
}

Register vector_atan2(Register y, Register x) {
  Writer& w = *x.writer;
  Register height = magnitude(y);
  Register width = magnitude(x);
  Register diagonal =
      select(equal(height, real_like(y, 0)), height, real_like(y, std::numbers::pi / 4));
  Register angle = select(equal(height, width), diagonal, first_quadrant_angle(height, width));
  Register leftward = less(w.bitcast(DType::I32, x), w.constant(x.type.with(DType::I32), 0));
  return with_sign_of(y, select(leftward, real_like(angle, std::numbers::pi) - angle, angle));
}

/// sqrt(1 - x^2), without the cancellation near 1.
Register other_leg(Register x) {
  return square_root((real_like(x, 1) - x) * (real_like(x, 1) + x));
}

Register vector_sinh(Register x) {
  Register size = magnitude(x);
  Register half = vector_exp(size, -1);
  Register series = size * horner(x * x, {1.0 / 362880, 1.0 / 5040, 1.0 / 120, 1.0 / 6, 1});
  return with_sign_of(
      x, select(less(size, real_like(x, 1)), series, half - real_like(x, 0.25) / half));
}

Register vector_cosh(Register x) {
  Register half = vector_exp(magnitude(x), -1);
  return half + real_like(x, 0.25) / half;
}

/// log(1 + `excess`), where that is asinh or acosh of `size`. Both are log(2 size) long before the
/// square in `excess` overflows.
Register inverse_hyperbolic(Register size, Register excess) {
  Register large = less(real_like(size, 1e9), size);
  return vector_log1p(select(large, size, excess)) +
         select(large, real_like(size, std::numbers::ln2), real_like(size, 0));
}

Register vector_asinh(Register x) {
  Register size = magnitude(x);
  Register one = real_like(x, 1);
  Register excess = size + x * x / (one + square_root(mul_add(x, x, one)));
  return with_sign_of(x, inverse_hyperbolic(size, excess));
}

Register vector_acosh(Register x) {
  Register one = real_like(x, 1);
  Register excess = (x - one) + square_root((x - one) * (x + one));
  return select(less(x, one), not_a_number(x), inverse_hyperbolic(x, excess));
}

Register vector_atanh(Register x) {
  Register size = magnitude(x);
  Register one = real_like(x, 1);
  Register result = real_like(x, 0.5) * vector_log1p((size + size) / (one - size));
  return select(less(one, size), not_a_number(x), with_sign_of(x, result));
}

/// 2^(y log2 x) for an x that is not negative. It works in float64, to a relative error near 1e-9,
/// since the product magnifies the logarithm's error. So a power that float32 can hold is exact.
Register positive_power(Register x, Register y) {
  Writer& w = *x.writer;
  auto [n, m] = split_exponent(x);
  n = select(equal(x, real_like(x, 0)), real_like(x, -kInfinity),
             select(less(x, real_like(x, kInfinity)), n, x));
  Register z = w.convert(DType::F64, y) * wide_log2(n, m);
  z = at_most(at_least(z, -200), 200);
  Register magic = real_like(z, kFloat64Rounder + 1023);
  Register shifted = z + magic;
  Register r = (z - (shifted - magic)) * real_like(z, std::numbers::ln2);
  Register power =
      horner(r, {1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1});
  Register field = w.bitcast(DType::U64, shifted);
  field = w.apply(Op::ShiftLeft, {field, w.constant(field.type, 52)});
  return w.convert(DType::F32, power * w.bitcast(DType::F64, field));
}

/// With the special cases of C's pow.
Register vector_pow(Register x, Register y) {
  Writer& w = *x.writer;
  const auto is_whole = [&](Register number) {
    return equal(w.apply(Op::Intrinsic, {number}, "trunc"), number);
  };
  Register size = magnitude(x);
  Register one = real_like(x, 1);
  Register is_one = equal(y, real_like(y, 0)) | equal(x, one) |
                    (equal(size, one) & equal(magnitude(y), real_like(y, kInfinity)));
  Register power = select(is_one, one, positive_power(size, y));
  Register is_odd = is_whole(y) & ~is_whole(y * real_like(y, 0.5));
  Register is_complex =
      less(x, real_like(x, 0)) & less(size, real_like(x, kInfinity)) & ~is_whole(y);
  return select(is_complex, not_a_number(x), select(is_odd, with_sign_of(x, power), power));
}

Register call_each_lane(ScalarOp op, const std::vector<Register>& args) {
  Writer& w = *args[0].writer;
  Type type{args[0].type.dtype, std::max(args.front().type.lanes, args.back().type.lanes)};
  std::string name = op == ScalarOp::Rem ? "fmod" : to_string(op);
  if (type.dtype == DType::F32) name += "f";
  Register results = w.slot(type.lanes * size_of(type.dtype));
  w.loop(w.integer(0), w.integer(type.lanes), [&](Register lane) {
    std::vector<Register> elements;
    for (Register arg : args) elements.push_back(w.lane(arg, lane));
    w.store(w.effect(Op::CallLibrary, {type.dtype}, elements, name),
            w.offset(results, lane * w.integer(size_of(type.dtype))));
  });
  return w.load(type, results);
}

/// Takes the nearest zero of the function from x, in float64. Huge arguments are left to libm.
Register vector_sine(ScalarOp op, Register x) {
  Writer& w = *x.writer;
  // pi in two parts, the first of 33 bits.
  constexpr double kPiHigh = 3.1415926534682512;
  constexpr double kPiLow = 1.2154201013012384e-10;
  Register wide = w.convert(DType::F64, x);
  Register phase = real_like(wide, op == ScalarOp::Cos ? 0.5 : 0);
  Register magic = real_like(wide, kFloat64Rounder);
  Register shifted = mul_add(wide, real_like(wide, std::numbers::inv_pi), phase) + magic;
  Register turns = shifted - magic - phase;
  Register r = w.convert(DType::F32,
                         wide - turns * real_like(wide, kPiHigh) - turns * real_like(wide, kPiLow));
  Register sine = r * horner(r * r, {1.0 / 6227020800, -1.0 / 39916800, 1.0 / 362880, -1.0 / 5040,
                                     1.0 / 120, -1.0 / 6, 1});
  Register one = real_like(x, 1);
  Register size = magnitude(sine);
  sine = select(less(one, size), sine / size, sine);
  Register parity = w.convert(DType::U32, w.bitcast(DType::U64, shifted));
  Register sign = w.apply(Op::ShiftLeft, {parity, w.constant(parity.type, 31)});
  Register result =
      w.variable(w.bitcast(DType::F32, w.apply(Op::Xor, {w.bitcast(DType::U32, sine), sign})));
  Register huge = less(real_like(x, 1e6), magnitude(x));
  w.branch(huge.is_vector() ? w.pure(Op::Any, {DType::Bool}, {huge}) : huge,
           [&] { w.store(select(huge, call_each_lane(op, {x}), w.load(x.type, result)), result); });
  return w.load(x.type, result);
}

}  // namespace

Register lower_real_function(ScalarOp op, const std::vector<Register>& args) {
  Register x = args[0];
  if (x.type.dtype != DType::F32)
    return call_each_lane(op == ScalarOp::RoughExp ? ScalarOp::Exp : op, args);
  switch (op) {
    case ScalarOp::Exp:
      return vector_exp(x);
    case ScalarOp::RoughExp:
      return vector_rough_exp(x);
    case ScalarOp::Log:
      return vector_log(x);
    case ScalarOp::Expm1:
      return vector_expm1(x);
    case ScalarOp::Log1p:
      return vector_log1p(x);
    case ScalarOp::Log2:
      return scaled_log2(x, 1);
    case ScalarOp::Log10:
      return scaled_log2(x, std::numbers::ln2 / std::numbers::ln10);
    case ScalarOp::Sin:
    case ScalarOp::Cos:
      return vector_sine(op, x);
    case ScalarOp::Tan:
      return vector_sine(ScalarOp::Sin, x) / vector_sine(ScalarOp::Cos, x);
    case ScalarOp::Atan:
      return with_sign_of(x, first_quadrant_angle(magnitude(x), real_like(x, 1)));
    case ScalarOp::Atan2:
      return vector_atan2(x, args[1]);
    case ScalarOp::Asin:
      return with_sign_of(x, first_quadrant_angle(magnitude(x), other_leg(x)));
    case ScalarOp::Acos:
      return vector_atan2(other_leg(x), x);
    case ScalarOp::Sinh:
      return vector_sinh(x);
    case ScalarOp::Cosh:
      return vector_cosh(x);
    case ScalarOp::Asinh:
      return vector_asinh(x);
    case ScalarOp::Acosh:
      return vector_acosh(x);
    case ScalarOp::Atanh:
      return vector_atanh(x);
    case ScalarOp::Pow:
      return vector_pow(x, args[1]);
    case ScalarOp::Tanh:
      return odd_sigmoid(x, 9, {1.33546507e-08, 2.06090735e-05, 0.0034955875, 0.133810252, 1},
                         {7.77655373e-07, 0.000328563387, 0.0258769803, 0.467143416, 1});
    case ScalarOp::Erf:
      return odd_sigmoid(
          x, 3.92,
          {2.05008405e-06, 0.000284883805, 0.00376565405, 0.0527488366, 0.190407291, 1.12837911},
          {3.80917409e-05, 0.00116254494, 0.0149692902, 0.114109457, 0.502076805, 1});
    default:
      return call_each_lane(op, args);
  }
}

}  // namespace insitu::loops
