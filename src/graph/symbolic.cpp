#include "graph/symbolic.h"

#include <algorithm>
#include <cmath>

#include "kernel/lanes.h"
#include "support/arithmetic.h"

namespace insitu {
namespace {

/// Finer fractions would leave float32 exact only for very small sizes.
constexpr int64_t kFinestFraction = 256;

struct Fraction {
  Index top;
  int64_t bottom = 1;
};

std::optional<Fraction> as_fraction(const Symbolic& x) {
  if (!x.bits) return Fraction{x.numerator, x.denominator};
  if (!is_float(x.dtype)) {
    const int64_t value = lane_as_integer(*x.bits, x.dtype);
    if (value < 0 && x.dtype == DType::U64) return std::nullopt;
    return Fraction{value};
  }
  const double value = decode_float(*x.bits, x.dtype);
  for (int64_t bottom = 1; bottom <= kFinestFraction; bottom *= 2) {
    const double top = value * static_cast<double>(bottom);
    if (top == std::floor(top) && std::abs(top) < 0x1p53) {
      return Fraction{static_cast<int64_t>(top), bottom};
    }
  }
  return std::nullopt;
}

Index magnitude(const Index& x) { return max(x, -x); }

/// 1 if x > 0, and otherwise 0.
Index one_if_positive(const Index& x) {
  if (provably_less(0, x)) return 1;
  if (provably_at_most(x, 0)) return 0;
  return min(max(x, 0), 1);
}

Index one_if_nonzero(const Index& x) { return one_if_positive(x) + one_if_positive(-x); }

Index truncated_quotient(const Index& a, const Index& positive) {
  return floor_div(max(a, 0), positive) - floor_div(max(-a, 0), positive);
}

std::optional<Fraction> integer_division(ScalarOp op, const Index& a, const Index& b) {
  const bool negative = provably_less(b, 0);
  if (b == 0) return Fraction{0};
  if (!negative && !provably_nonnegative(b)) return std::nullopt;
  const Index divisor = negative ? -b : b;
  if (op == ScalarOp::Div) return Fraction{truncated_quotient(a, divisor) * (negative ? -1 : 1)};
  return Fraction{(mod(max(a, 0), divisor) - mod(max(-a, 0), divisor))};
}

/// Only a quotient that is exact, so that the float does not round.
std::optional<Fraction> float_division(const Fraction& a, const Fraction& b) {
  if (!provably_less(0, magnitude(b.top))) return std::nullopt;
  for (int64_t scale = 1; scale <= kFinestFraction; scale *= 2) {
    if (const auto top = exact_div(a.top * b.bottom * scale, b.top)) {
      return Fraction{*top, a.bottom * scale};
    }
  }
  return std::nullopt;
}

std::optional<Fraction> symbolic_unary(ScalarOp op, DType result, const Fraction& x) {
  switch (op) {
    case ScalarOp::Cast:
      if (result == DType::Bool) return Fraction{one_if_nonzero(x.top)};
      if (is_float(result) || x.bottom == 1) return x;
      return Fraction{truncated_quotient(x.top, x.bottom)};
    case ScalarOp::Neg:
      return Fraction{-x.top, x.bottom};
    case ScalarOp::Abs:
      return Fraction{magnitude(x.top), x.bottom};
    case ScalarOp::Not:
      return Fraction{(result == DType::Bool ? 1 : -1) - x.top};
    case ScalarOp::Floor:
      return Fraction{floor_div(x.top, x.bottom)};
    case ScalarOp::Ceil:
      return Fraction{ceil_div(x.top, x.bottom)};
    case ScalarOp::Trunc:
      return Fraction{truncated_quotient(x.top, x.bottom)};
    default:
      return std::nullopt;
  }
}

std::optional<Fraction> symbolic_logic(ScalarOp op, const Index& a, const Index& b) {
  if (op == ScalarOp::And) return Fraction{a * b};
  return Fraction{a + b - a * b * (op == ScalarOp::Xor ? 2 : 1)};
}

std::optional<Fraction> symbolic_binary(ScalarOp op, DType dtype, const Fraction& x,
                                        const Fraction& y) {
  const int64_t bottom = std::max(x.bottom, y.bottom);
  const Index a = x.top * (bottom / x.bottom);
  const Index b = y.top * (bottom / y.bottom);
  switch (op) {
    case ScalarOp::Add:
      return Fraction{a + b, bottom};
    case ScalarOp::Sub:
      return Fraction{a - b, bottom};
    case ScalarOp::Mul:
      return Fraction{x.top * y.top, x.bottom * y.bottom};
    case ScalarOp::Div:
      return is_float(dtype) ? float_division(x, y) : integer_division(op, a, b);
    case ScalarOp::Rem:
      return is_float(dtype) ? std::nullopt : integer_division(op, a, b);
    case ScalarOp::Min:
      return Fraction{min(a, b), bottom};
    case ScalarOp::Max:
      return Fraction{max(a, b), bottom};
    case ScalarOp::And:
    case ScalarOp::Or:
    case ScalarOp::Xor:
      return dtype == DType::Bool ? symbolic_logic(op, a, b) : std::nullopt;
    case ScalarOp::Equal:
      return Fraction{1 - one_if_nonzero(a - b)};
    case ScalarOp::Less:
      return Fraction{one_if_positive(b - a)};
    case ScalarOp::LessEqual:
      return Fraction{1 - one_if_positive(a - b)};
    default:
      return std::nullopt;
  }
}

Fraction symbolic_select(const Index& condition, const Fraction& x, const Fraction& y) {
  const int64_t bottom = std::max(x.bottom, y.bottom);
  return {condition * x.top * (bottom / x.bottom) + (1 - condition) * y.top * (bottom / y.bottom),
          bottom};
}

/// Whether the dtype holds `top` exactly, for all sizes but those that `conditions` then rule out.
bool holds_exactly(DType dtype, const Index& top, std::vector<ExactWhile>& conditions) {
  if (dtype == DType::Bool || dtype == DType::I64) return true;
  if (is_unsigned_integer(dtype) && !provably_nonnegative(top)) return false;
  if (dtype == DType::U64) return true;
  int64_t limit = 0;
  if (is_float(dtype)) {
    limit = int64_t{1} << (dtype == DType::F64 ? 53 : (dtype == DType::F32 ? 24 : 8));
  } else {
    limit = static_cast<int64_t>(identity(ScalarOp::Min, dtype)->bits);
  }
  if (provably_at_most(magnitude(top), limit)) return true;
  if (size_of(dtype) < 4 || top.is_constant()) return false;
  conditions.push_back({magnitude(top), limit});
  return true;
}

std::optional<Symbolic> to_symbolic(DType dtype, Fraction x, std::vector<ExactWhile>& conditions) {
  for (; x.bottom > 1; x.bottom /= 2) {
    const std::optional<Index> half = exact_div(x.top, 2);
    if (!half) break;
    x.top = *half;
  }
  if (x.bottom > kFinestFraction || !holds_exactly(dtype, x.top, conditions)) return std::nullopt;
  if (!is_float(dtype)) return Symbolic::of(dtype, x.top);
  if (!x.top.is_constant()) return Symbolic{dtype, std::nullopt, x.top, x.bottom};
  const double value = static_cast<double>(x.top.constant_term()) / static_cast<double>(x.bottom);
  return Symbolic{dtype, encode_float(value, dtype)};
}

}  // namespace

std::optional<Index> Symbolic::as_index() const {
  const std::optional<Fraction> value = is_float(dtype) ? std::nullopt : as_fraction(*this);
  return value ? std::optional(value->top) : std::nullopt;
}

Symbolic Symbolic::of(DType dtype, const Index& value) {
  if (value.is_constant()) return {dtype, integer(dtype, value.constant_term())->bits};
  return {dtype, std::nullopt, value};
}

std::optional<Symbolic> apply_symbolically(ScalarOp op, DType result,
                                           const std::vector<Symbolic>& arguments,
                                           std::vector<ExactWhile>& conditions) {
  const Symbolic& first = arguments.front();
  const Symbolic& last = arguments.back();
  const bool is_choice = arguments.size() == 3;
  if (is_choice && first.bits) return arguments[*first.bits != 0 ? 1 : 2];
  if (first.bits && last.bits) {
    Lane lane = 0;
    apply_lanes(op, result, first.dtype, &*first.bits, &*last.bits, {&lane, 1});
    return Symbolic{result, lane};
  }
  if ((op == ScalarOp::Min || op == ScalarOp::Max) && is_float(result) && last.bits) {
    // No size reaches such a bound, which is what a Clip with only one has for the other.
    const double bound = decode_float(*last.bits, result);
    if ((op == ScalarOp::Min ? bound : -bound) >= 0x1p53) return first;
  }
  std::vector<Fraction> x;
  for (const Symbolic& argument : arguments) {
    const std::optional<Fraction> fraction = as_fraction(argument);
    if (!fraction) return std::nullopt;
    x.push_back(*fraction);
  }
  std::optional<Fraction> value;
  if (is_choice) {
    value = symbolic_select(x[0].top, x[1], x[2]);
  } else {
    value = x.size() == 1 ? symbolic_unary(op, result, x[0])
                          : symbolic_binary(op, first.dtype, x[0], x[1]);
  }
  // Repeated squaring would otherwise grow without limit.
  constexpr size_t kMostTerms = 32;
  const auto is_long = [](const Term& term) { return term.atoms.size() > kMostTerms; };
  if (!value) return std::nullopt;
  const std::span<const Term> terms = value->top.terms();
  if (terms.size() > kMostTerms || std::any_of(terms.begin(), terms.end(), is_long)) return {};
  // Index arithmetic takes a symbolic divisor to be positive.
  if ((op == ScalarOp::Div || op == ScalarOp::Rem) && !last.bits) {
    if (provably_less(magnitude(x[1].top), 1)) return std::nullopt;
    conditions.push_back({1, magnitude(x[1].top)});
  }
  return to_symbolic(result, *value, conditions);
}

}  // namespace insitu
