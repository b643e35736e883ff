// exp, expm1, log, log1p, tanh, erf, sin and cos of float32 are written out as vector code, to a
// relative error under 5e-7. The rest are calls to libm, a lane at a time.

#include <limits>
#include <numbers>

#include "loops/arithmetic.h"

namespace insitu::loops {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// ln 2 in two parts, the first of which has so few bits that its multiples are exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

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

Register vector_exp(Register x) {
  auto [r, biased] = split_by_ln2(at_most(x, 89), 254);
  Register power = horner(r, {0.00139337096, 0.00836322061, 0.0416664644, 0.166665767, 0.5, 1, 1});
  // 2^n goes in two factors, since it need not fit in one even where the result does.
  Register half = x.writer->apply(Op::ShiftRight, {biased, x.writer->constant(biased.type, 1)});
  power = power * with_exponent_field(half) * with_exponent_field(biased - half);
  return select(less(x, real_like(x, -104)), real_like(x, 0), power);
}

/// The ends of the range give the exponent fields of zero and of infinity.
Register vector_rough_exp(Register x) {
  Register raised = select(less(x, real_like(x, -88)), real_like(x, -88), x);
  auto [r, biased] = split_by_ln2(at_most(raised, 89), 127);
  return horner(r, {0.00829030667, 0.0418979749, 0.166676372, 0.499991506, 0.999999702, 1}) *
         with_exponent_field(biased);
}

/// x = 2^n m with m near 1, and log m = 2 atanh((m - 1) / (m + 1)).
Register vector_log(Register x) {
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
  Register s = (m - real_like(x, 1)) / (m + real_like(x, 1));
  Register series = s * horner(s * s, {2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2});
  Register result = mul_add(n, real_like(x, kLn2High), mul_add(n, real_like(x, kLn2Low), series));
  Register not_positive = select(equal(x, real_like(x, 0)), real_like(x, -kInfinity),
                                 real_like(x, std::numeric_limits<double>::quiet_NaN()));
  return select(less(real_like(x, 0), x), select(less(x, real_like(x, kInfinity)), result, x),
                not_positive);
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
  Register small = less(x.writer->apply(Op::Intrinsic, {x}, "fabs"), real_like(x, 0.5));
  return select(small, series, vector_exp(x) - real_like(x, 1));
}

/// x P(x^2) / Q(x^2), a minimax fit up to `limit`, past which the function rounds to 1.
Register odd_sigmoid(Register x, double limit, const std::vector<double>& numerator,
                     const std::vector<double>& denominator) {
  Writer& w = *x.writer;
  Register square = x * x;
  Register size = w.apply(Op::Intrinsic, {x}, "fabs");
  Register fit = size * horner(square, numerator) / horner(square, denominator);
  Register one = real_like(x, 1);
  Register capped = select(less(real_like(x, limit), size), one, select(less(one, fit), one, fit));
  Type word = x.type.with(DType::U32);
  Register sign = w.bitcast(DType::U32, x) & w.constant(word, int64_t{1} << 31);
  return w.bitcast(DType::F32, w.bitcast(DType::U32, capped) | sign);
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
  Register magic = real_like(wide, 6755399441055744.0);  // 1.5 * 2^52.
  Register shifted = mul_add(wide, real_like(wide, std::numbers::inv_pi), phase) + magic;
  Register turns = shifted - magic - phase;
  Register r = w.convert(DType::F32,
                         wide - turns * real_like(wide, kPiHigh) - turns * real_like(wide, kPiLow));
  Register sine = r * horner(r * r, {1.0 / 6227020800, -1.0 / 39916800, 1.0 / 362880, -1.0 / 5040,
                                     1.0 / 120, -1.0 / 6, 1});
  Register one = real_like(x, 1);
  Register size = w.apply(Op::Intrinsic, {sine}, "fabs");
  sine = select(less(one, size), sine / size, sine);
  Register parity = w.convert(DType::U32, w.bitcast(DType::U64, shifted));
  Register sign = w.apply(Op::ShiftLeft, {parity, w.constant(parity.type, 31)});
  Register result =
      w.variable(w.bitcast(DType::F32, w.apply(Op::Xor, {w.bitcast(DType::U32, sine), sign})));
  Register huge = less(real_like(x, 1e6), w.apply(Op::Intrinsic, {x}, "fabs"));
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
    case ScalarOp::Sin:
    case ScalarOp::Cos:
      return vector_sine(op, x);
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
