#include "kernel/lanes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "support/error.h"

namespace insitu {
namespace {

struct LaneArguments {
  const Lane* a;
  const Lane* b;
  std::span<Lane> out;

  template <typename Function>
  void map(Function function) const {
    for (size_t i = 0; i < out.size(); ++i) out[i] = function(a[i], b[i]);
  }
};

// Each float format computes in a type that is wide enough for the second rounding to be harmless.
struct SingleFormat {
  static float decode(Lane lane) { return std::bit_cast<float>(static_cast<uint32_t>(lane)); }
  template <typename Real>
  static Lane encode(Real value) {
    return std::bit_cast<uint32_t>(static_cast<float>(value));
  }
};

struct DoubleFormat {
  static double decode(Lane lane) { return std::bit_cast<double>(lane); }
  template <typename Real>
  static Lane encode(Real value) {
    return std::bit_cast<Lane>(static_cast<double>(value));
  }
};

struct HalfFormat {
  DType dtype;
  double decode(Lane lane) const { return decode_float(lane, dtype); }
  template <typename Real>
  Lane encode(Real value) const {
    return encode_float(static_cast<double>(value), dtype);
  }
};

template <typename Function>
void with_float_format(DType dtype, Function function) {
  if (dtype == DType::F32) {
    function(SingleFormat{});
  } else if (dtype == DType::F64) {
    function(DoubleFormat{});
  } else {
    function(HalfFormat{dtype});
  }
}

Lane value_mask(DType dtype) {
  return dtype == DType::Bool ? 1 : ~Lane{0} >> (64 - 8 * size_of(dtype));
}

/// An integer type or bool, whose values widen to `Wide`.
template <typename Wide>
struct IntegerFormat {
  explicit IntegerFormat(DType dtype) : bits(8 * size_of(dtype)), mask(value_mask(dtype)) {}
  Wide decode(Lane lane) const { return static_cast<Wide>(lane << (64 - bits)) >> (64 - bits); }

  Lane bits;
  Lane mask;
};

template <typename Function>
void with_integer_format(DType dtype, Function function) {
  if (is_signed_integer(dtype)) {
    function(IntegerFormat<int64_t>(dtype));
  } else {
    function(IntegerFormat<uint64_t>(dtype));
  }
}

double real_function(ScalarOp op, double x, double y) {
  using enum ScalarOp;
  // clang-format off
  switch (op) {
    case Floor: return std::floor(x);
    case Ceil: return std::ceil(x);
    case Round: return std::nearbyint(x);
    case Trunc: return std::trunc(x);
    case Sqrt: return std::sqrt(x);
    case Exp:
    case RoughExp: return std::exp(x);
    case Expm1: return std::expm1(x);
    case Log: return std::log(x);
    case Log1p: return std::log1p(x);
    case Log2: return std::log2(x);
    case Log10: return std::log10(x);
    case Tanh: return std::tanh(x);
    case Erf: return std::erf(x);
    case Sin: return std::sin(x);
    case Cos: return std::cos(x);
    case Tan: return std::tan(x);
    case Asin: return std::asin(x);
    case Acos: return std::acos(x);
    case Atan: return std::atan(x);
    case Sinh: return std::sinh(x);
    case Cosh: return std::cosh(x);
    case Asinh: return std::asinh(x);
    case Acosh: return std::acosh(x);
    case Atanh: return std::atanh(x);
    case Rem: return std::fmod(x, y);
    case Min: return x < y || std::isnan(x) ? x : y;
    case Max: return x > y || std::isnan(x) ? x : y;
    case Pow: return std::pow(x, y);
    case Atan2: return std::atan2(x, y);
    default: throw InternalError(fmt::format("{} takes no float", to_string(op)));
  }
  // clang-format on
}

template <typename Format>
void apply_to_floats(ScalarOp op, Format format, Lane sign, const LaneArguments& lanes) {
  const auto map = [&](auto function) {
    lanes.map([&](Lane a, Lane b) {
      return format.encode(function(format.decode(a), format.decode(b)));
    });
  };
  switch (op) {
    case ScalarOp::Neg:
      return lanes.map([&](Lane a, Lane) { return a ^ sign; });
    case ScalarOp::Abs:
      return lanes.map([&](Lane a, Lane) { return a & ~sign; });
    case ScalarOp::Add:
      return map(std::plus());
    case ScalarOp::Sub:
      return map(std::minus());
    case ScalarOp::Mul:
      return map(std::multiplies());
    case ScalarOp::Div:
      return map(std::divides());
    default:
      return map([&](double x, double y) { return real_function(op, x, y); });
  }
}

template <typename Wide>
Lane integer_power(Wide base, Wide exponent) {
  if constexpr (std::is_signed_v<Wide>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  Lane result = 1;
  auto factor = static_cast<Lane>(base);
  for (auto rest = static_cast<Lane>(exponent); rest != 0; rest >>= 1, factor *= factor) {
    if ((rest & 1) != 0) result *= factor;
  }
  return result;
}

/// The result is yet to be cut to its width.
template <typename Wide>
Lane integer_function(ScalarOp op, Wide x, Wide y, Lane bits) {
  using enum ScalarOp;
  const auto a = static_cast<Lane>(x);
  const auto b = static_cast<Lane>(y);
  const bool negative = std::is_signed_v<Wide> && static_cast<int64_t>(a) < 0;
  const bool by_minus_one = std::is_signed_v<Wide> && b == ~Lane{0};
  if (op == Div && by_minus_one) return -a;
  if (op == ShiftRight && b >= bits) return negative ? ~Lane{0} : 0;
  // clang-format off
  switch (op) {
    case Neg: return -a;
    case Abs: return negative ? -a : a;
    case Not: return ~a;
    case Sub: return a - b;
    case Div: return y == 0 ? 0 : x / y;
    case Rem: return y == 0 || by_minus_one ? 0 : x % y;
    case Min: return std::min(x, y);
    case Max: return std::max(x, y);
    case Pow: return integer_power(x, y);
    case Or: return a | b;
    case Xor: return a ^ b;
    case ShiftLeft: return b >= bits ? 0 : a << b;
    case ShiftRight: return x >> b;
    default: throw InternalError(fmt::format("{} takes no integer", to_string(op)));
  }
  // clang-format on
}

template <typename Format>
void apply_to_integers(ScalarOp op, Format format, const LaneArguments& lanes) {
  switch (op) {
    case ScalarOp::Add:
      return lanes.map([&](Lane a, Lane b) { return (a + b) & format.mask; });
    case ScalarOp::Mul:
      return lanes.map([&](Lane a, Lane b) { return (a * b) & format.mask; });
    case ScalarOp::And:
      return lanes.map(std::bit_and());
    default:
      return lanes.map([&](Lane a, Lane b) {
        return integer_function(op, format.decode(a), format.decode(b), format.bits) & format.mask;
      });
  }
}

template <typename Format>
void compare_lanes(ScalarOp op, Format format, const LaneArguments& lanes) {
  const bool if_less = op != ScalarOp::Equal;
  const bool if_equal = op != ScalarOp::Less;
  lanes.map([&](Lane a, Lane b) -> Lane {
    return format.decode(a) < format.decode(b) ? if_less
                                               : if_equal && format.decode(a) == format.decode(b);
  });
}

/// Truncates, saturates, and takes NaN to zero.
template <typename Format>
void cast_to_integer(Format from, DType to, const LaneArguments& lanes) {
  const Lane mask = value_mask(to);
  const Lane highest = is_signed_integer(to) ? mask >> 1 : mask;
  const auto top = static_cast<double>(highest);
  const double bottom = is_signed_integer(to) ? -top - 1 : 0;
  lanes.map([&](Lane a, Lane) -> Lane {
    const double x = from.decode(a);
    if (std::isnan(x)) return 0;
    if (x >= top) return highest;
    if (x <= bottom) return ~highest & mask;
    return x > 0 ? static_cast<Lane>(x) : static_cast<Lane>(static_cast<int64_t>(x)) & mask;
  });
}

template <typename Format>
void cast_lanes(Format from, DType to, const LaneArguments& lanes) {
  if (to == DType::Bool) {
    lanes.map([&](Lane a, Lane) -> Lane { return from.decode(a) != 0; });
  } else if (is_float(to)) {
    with_float_format(to, [&](auto format) {
      lanes.map([&](Lane a, Lane) { return format.encode(from.decode(a)); });
    });
  } else if constexpr (std::is_floating_point_v<decltype(from.decode(0))>) {
    cast_to_integer(from, to, lanes);
  } else {
    const Lane mask = value_mask(to);
    lanes.map([&](Lane a, Lane) { return static_cast<Lane>(from.decode(a)) & mask; });
  }
}

}  // namespace

void apply_lanes(ScalarOp op, DType result, DType argument, const Lane* a, const Lane* b,
                 std::span<Lane> out) {
  const LaneArguments lanes{a, op < ScalarOp::Add ? a : b, out};
  const auto with_format = [&](auto function) {
    if (is_float(argument)) {
      with_float_format(argument, function);
    } else {
      with_integer_format(argument, function);
    }
  };
  if (op == ScalarOp::Bitcast) {
    lanes.map([](Lane lane, Lane) { return lane; });
  } else if (op == ScalarOp::Cast) {
    with_format([&](auto format) { cast_lanes(format, result, lanes); });
  } else if (op >= ScalarOp::Equal) {
    with_format([&](auto format) { compare_lanes(op, format, lanes); });
  } else if (is_float(argument)) {
    const Lane sign = Lane{1} << (8 * size_of(argument) - 1);
    with_float_format(argument, [&](auto format) { apply_to_floats(op, format, sign, lanes); });
  } else {
    with_integer_format(argument, [&](auto format) { apply_to_integers(op, format, lanes); });
  }
}

int64_t lane_as_integer(Lane lane, DType dtype) {
  return is_signed_integer(dtype) ? IntegerFormat<int64_t>(dtype).decode(lane)
                                  : static_cast<int64_t>(lane);
}

}  // namespace insitu
