#include "ops/elementwise.h"

#include <cmath>
#include <cstring>

#include "kernel/lanes.h"

namespace insitu::ops {
namespace {

bool takes_dtype(ScalarOp op, DType dtype) {
  using enum ScalarOp;
  if ((op >= Floor && op < Add) || op == Atan2) return is_float(dtype);
  if (op == Not || op == And || op == Or || op == Xor) return !is_float(dtype);
  if (op == ShiftLeft || op == ShiftRight) return is_integer(dtype);
  return dtype != DType::Bool || op == Min || op == Max || op >= Equal;
}

void require_dtype_for(const Builder& builder, ScalarOp op, DType dtype) {
  if (!takes_dtype(op, dtype))
    builder.fail("{} is not defined for {}", to_string(op), to_string(dtype));
}

std::optional<double> only_constant(Builder& builder, ValueId x) {
  if (builder.type(x).element_count() != 1) return std::nullopt;
  const std::optional<Tensor> tensor = builder.try_constant(x);
  if (!tensor) return std::nullopt;
  Lane lane = 0;
  std::memcpy(&lane, tensor->data, size_of(tensor->dtype));
  apply_lanes(ScalarOp::Cast, DType::F64, tensor->dtype, &lane, nullptr, {&lane, 1});
  return decode_float(lane, DType::F64);
}

Scalar whole_power(const Scalar& x, int exponent) {
  if (exponent <= 1) return exponent == 1 ? x : like(x, 1);
  const Scalar root = whole_power(x, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * x;
}

/// Multiplies or a square root in place of Pow, or nothing.
Scalar cheap_power(const Scalar& x, double exponent) {
  constexpr double kMostMultiplied = 8;
  if (exponent >= 0 && exponent <= kMostMultiplied && exponent == std::floor(exponent)) {
    return whole_power(x, static_cast<int>(exponent));
  }
  if (!is_float(x.dtype())) return {};
  if (exponent == 0.5) return unary(ScalarOp::Sqrt, x);
  if (exponent == -0.5) return rsqrt(x);
  return exponent == -1 ? like(x, 1) / x : Scalar();
}

/// The type in which a power loses neither argument.
DType power_type(DType base, DType exponent) {
  if (base == exponent) return working_type(base);
  if (is_float(base) && exponent != DType::F64) return working_type(base);
  return is_float(exponent) ? DType::F64 : DType::I64;
}

}  // namespace

ValueId elementwise(Builder& builder, ValueId x,
                    const std::function<Scalar(const Scalar&)>& formula) {
  return elementwise(builder, ValueIds{x}, [&](const Scalars& v) { return formula(v[0]); });
}

ValueId elementwise(Builder& builder, ValueId a, ValueId b,
                    const std::function<Scalar(const Scalar&, const Scalar&)>& formula) {
  require_same_dtype(builder, {a, b});
  return elementwise(builder, ValueIds{a, b},
                     [&](const Scalars& v) { return formula(v[0], v[1]); });
}

ValueId elementwise(Builder& builder, const ValueIds& operands,
                    const std::function<Scalar(const Scalars&)>& formula) {
  Indices shape;
  for (const ValueId operand : operands) {
    shape = broadcast_shapes(builder, shape, builder.shape(operand));
  }
  return builder.compute(shape, [&](const Indices& i) {
    Scalars elements;
    for (const ValueId operand : operands) elements.push_back(broadcast_at(builder, operand, i));
    try {
      return formula(elements);
    } catch (const Error& error) {
      if (!error.place().empty()) throw;
      // A formula knows neither its operator nor its place.
      throw builder.error(error.message(), error.code());
    }
  });
}

ValueId unary(Builder& builder, ScalarOp op, ValueId x) {
  const DType dtype = builder.dtype(x);
  if (!is_float(dtype) && op >= ScalarOp::Floor && op <= ScalarOp::Trunc) {
    return cast(builder, x, dtype);
  }
  require_dtype_for(builder, op, dtype);
  return elementwise(builder, x, [&](const Scalar& v) { return unary(op, v); });
}

ValueId binary(Builder& builder, ScalarOp op, ValueId a, ValueId b) {
  require_same_dtype(builder, {a, b});
  op = for_dtype(op, builder.dtype(a));
  require_dtype_for(builder, op, builder.dtype(a));
  if (op == ScalarOp::Pow) return power(builder, a, b);
  return elementwise(builder, a, b,
                     [&](const Scalar& x, const Scalar& y) { return binary(op, x, y); });
}

ValueId cast(Builder& builder, ValueId x, DType dtype) {
  return elementwise(builder, x, [&](const Scalar& v) { return cast(dtype, v); });
}

ValueId where(Builder& builder, ValueId condition, ValueId if_true, ValueId if_false) {
  if (builder.dtype(condition) != DType::Bool) {
    builder.fail("the condition must be bool, but is {}", to_string(builder.dtype(condition)));
  }
  require_same_dtype(builder, {if_true, if_false});
  return elementwise(builder, {condition, if_true, if_false},
                     [](const Scalars& v) { return select(v[0], v[1], v[2]); });
}

ValueId power(Builder& builder, ValueId base, ValueId exponent) {
  const DType dtype = builder.dtype(base);
  require_dtype_for(builder, ScalarOp::Pow, dtype);
  const DType working = power_type(dtype, builder.dtype(exponent));
  const std::optional<double> fixed = only_constant(builder, exponent);
  return elementwise(builder, ValueIds{base, exponent}, [&](const Scalars& v) {
    const Scalar x = cast(working, v[0]);
    const Scalar cheap = fixed ? cheap_power(x, *fixed) : Scalar();
    return cast(dtype, cheap ? cheap : binary(ScalarOp::Pow, x, cast(working, v[1])));
  });
}

}  // namespace insitu::ops
