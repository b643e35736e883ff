#include "loops/arithmetic.h"

#include "kernel/ranges.h"
#include "support/error.h"

namespace insitu::loops {
namespace {

bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

Register like(Register value, int64_t bits) { return value.writer->constant(value.type, bits); }

Register widen_half(DType dtype, Register bits) {
  Writer& w = *bits.writer;
  if (dtype == DType::F16) return w.convert(DType::F32, w.bitcast(DType::F16, bits));
  Register word = w.convert(DType::U32, bits);
  return w.bitcast(DType::F32, w.apply(Op::ShiftLeft, {word, like(word, 16)}));
}

Register narrow_to_half(DType dtype, Register value) {
  Writer& w = *value.writer;
  if (dtype == DType::F16) return w.bitcast(DType::U16, w.convert(DType::F16, value));
  Register word = w.bitcast(DType::U32, value);
  Register top = w.apply(Op::ShiftRight, {word, like(word, 16)});
  Register nudged = word + like(word, 0x7FFF) + (top & like(word, 1));
  Register rounded = w.apply(Op::ShiftRight, {nudged, like(word, 16)});
  return w.convert(DType::U16,
                   select(w.apply(Op::IsNan, {value}), top | like(word, 0x40), rounded));
}

/// Rounds a float64 to the odd float32 beside it, so that a second rounding is still exact.
Register round_to_odd(Register value) {
  Writer& w = *value.writer;
  Register nearest = w.convert(DType::F32, value);
  Register back = w.convert(DType::F64, nearest);
  Register overshot =
      less(w.apply(Op::Intrinsic, {value}, "fabs"), w.apply(Op::Intrinsic, {back}, "fabs"));
  Register bits = w.bitcast(DType::U32, nearest) - w.convert(DType::U32, overshot);
  return w.bitcast(DType::F32, bits | w.convert(DType::U32, ~equal(back, value)));
}

Register divide_integers(ScalarOp op, Register a, Register b) {
  Register by_zero = equal(b, like(b, 0));
  bool is_signed = is_signed_integer(a.type.dtype);
  Register by_minus_one = is_signed ? equal(b, like(b, -1)) : by_zero;
  Register divisor = select(by_zero | by_minus_one, like(b, 1), b);
  if (op == ScalarOp::Rem) return a.writer->apply(Op::Rem, {a, divisor});
  return select(by_zero, like(a, 0), select(by_minus_one, like(a, 0) - a, a / divisor));
}

Register shift(ScalarOp op, Register a, Register amount) {
  int64_t bits = 8 * size_of(a.type.dtype);
  Register within = equal(amount & like(amount, -bits), like(amount, 0));
  Register shifted = a.writer->apply(op == ScalarOp::ShiftLeft ? Op::ShiftLeft : Op::ShiftRight,
                                     {a, select(within, amount, like(amount, bits - 1))});
  bool fills_with_sign = op == ScalarOp::ShiftRight && is_signed_integer(a.type.dtype);
  return fills_with_sign ? shifted : select(within, shifted, like(a, 0));
}

Register integer_power(Register base, Register exponent) {
  Writer& w = *base.writer;
  Type type{base.type.dtype, std::max(base.type.lanes, exponent.type.lanes)};
  Register one = w.constant(type, 1);
  Register power = w.variable(one);
  Register square = w.variable(w.widen(base, type.lanes));
  w.loop(w.integer(0), w.integer(8 * size_of(type.dtype)), [&](Register bit) {
    Register set = w.apply(Op::ShiftRight, {exponent, w.convert(type.dtype, bit)}) & one;
    Register factor = w.load(type, square);
    w.store(w.load(type, power) * select(equal(set, one), factor, one), power);
    w.store(factor * factor, square);
  });
  Register is_unit = equal(base, one) | equal(base, w.constant(type, -1));
  return select(less(exponent, like(exponent, 0)) & ~is_unit, like(one, 0), w.load(type, power));
}

/// The first select is one instruction, and gives its second choice where either is NaN.
Register float_extreme(ScalarOp op, Register a, Register b) {
  Writer& w = *a.writer;
  if (w.known(b)) std::swap(a, b);
  Register chosen = select(op == ScalarOp::Max ? less(b, a) : less(a, b), a, b);
  if (auto bits = w.known(a)) {
    double value = decode_float(*bits, a.type.dtype);
    return value == value ? chosen : a;
  }
  return select(w.apply(Op::IsNan, {a}), a, chosen);
}

Register lower_unary(ScalarOp op, Register a) {
  Writer& w = *a.writer;
  bool real = is_float(a.type.dtype);
  switch (op) {
    case ScalarOp::Neg:
      return real ? w.apply(Op::Neg, {a}) : like(a, 0) - a;
    case ScalarOp::Abs:
      if (real) return w.apply(Op::Intrinsic, {a}, "fabs");
      return select(less(a, like(a, 0)), like(a, 0) - a, a);
    case ScalarOp::Not:
      return ~a;
    case ScalarOp::Round:  // The rounding mode is the default one, to even.
      return w.apply(Op::Intrinsic, {a}, "rint");
    case ScalarOp::Floor:
    case ScalarOp::Ceil:
    case ScalarOp::Trunc:
    case ScalarOp::Sqrt:
      return w.apply(Op::Intrinsic, {a}, to_string(op));
    default:
      return lower_real_function(op, {a});
  }
}

Register lower_binary(ScalarOp op, Register a, Register b) {
  Writer& w = *a.writer;
  bool real = is_float(a.type.dtype);
  switch (op) {
    case ScalarOp::Add:
      return a + b;
    case ScalarOp::Sub:
      return a - b;
    case ScalarOp::Mul:
      return a * b;
    case ScalarOp::Div:
      return real ? a / b : divide_integers(op, a, b);
    case ScalarOp::Rem:
      return real ? lower_real_function(op, {a, b}) : divide_integers(op, a, b);
    case ScalarOp::Min:
    case ScalarOp::Max:
      return real ? float_extreme(op, a, b)
                  : w.apply(op == ScalarOp::Min ? Op::Min : Op::Max, {a, b});
    case ScalarOp::Pow:
    case ScalarOp::Atan2:
      return real ? lower_real_function(op, {a, b}) : integer_power(a, b);
    case ScalarOp::And:
      return a & b;
    case ScalarOp::Or:
      return a | b;
    case ScalarOp::Xor:
      return w.apply(Op::Xor, {a, b});
    case ScalarOp::ShiftLeft:
    case ScalarOp::ShiftRight:
      return shift(op, a, b);
    case ScalarOp::Equal:
      return equal(a, b);
    case ScalarOp::Less:
      return less(a, b);
    default:
      return w.apply(Op::LessEqual, {a, b});
  }
}

/// A float of this size has no fraction, so its lowest bits hold what is added to it, rounded.
constexpr double kRounder = 3 << 22;

/// kRounder plus the value, held to the steps that a code can lie from its zero point.
Register steps_above_rounder(DType code, Register value, Register zero) {
  Writer& w = *value.writer;
  auto limit = [&](int64_t end) { return w.real(zero.type, static_cast<double>(end)) - zero; };
  if (is_signed_integer(code)) value = select(w.apply(Op::IsNan, {value}), limit(0), value);
  Register low = limit(ValueRange::of(code).low);
  Register high = limit(ValueRange::of(code).high);
  value = select(less(low, value), value, low);
  value = select(less(value, high), value, high);
  return value + w.real(value.type, kRounder);
}

}  // namespace

DType register_dtype(DType dtype) { return is_half(dtype) ? DType::U16 : dtype; }

Register lower_operation(ScalarOp op, DType dtype, const std::vector<Register>& args) {
  if (!is_half(dtype)) {
    return args.size() == 1 ? lower_unary(op, args[0]) : lower_binary(op, args[0], args[1]);
  }
  std::vector<Register> wide;
  for (Register arg : args) wide.push_back(widen_half(dtype, arg));
  Register result = lower_operation(op, DType::F32, wide);
  return result.type.dtype == DType::Bool ? result : narrow_to_half(dtype, result);
}

Register lower_quantization(DType to, Register value, Register zero) {
  Writer& w = *value.writer;
  Register word = w.bitcast(DType::I32, steps_above_rounder(to, value, zero));
  return w.convert(to, word + w.convert(DType::I32, zero));
}

Register lower_round_trip(DType through, Register value, Register zero) {
  return steps_above_rounder(through, value, zero) - value.writer->real(value.type, kRounder);
}

Register lower_cast(DType to, DType from, Register value) {
  if (is_half(from)) value = widen_half(from, value);
  if (to == DType::Bool) return ~equal(value, like(value, 0));
  if (!is_half(to)) return value.writer->convert(to, value);
  if (value.type.dtype != DType::F32)
    value = round_to_odd(value.writer->convert(DType::F64, value));
  return narrow_to_half(to, value);
}

}  // namespace insitu::loops
