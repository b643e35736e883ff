#include "ops/formulas.h"

#include <limits>
#include <numbers>

#include "support/error.h"

namespace insitu::ops {
namespace {

Scalar as_real(const Scalar& x) {
  if (!is_float(x.dtype())) fail("the operand must be a float, but is {}", to_string(x.dtype()));
  return widen(x);
}

template <typename Formula>
Scalar real_formula(const Scalar& x, Formula formula) {
  return cast(x.dtype(), formula(as_real(x)));
}

Scalar is_negative(const Scalar& x) { return less(x, like(x, 0)); }

/// Whether the remainder of a truncating division by `b` shows that it rounded up.
Scalar rounded_up(const Scalar& remainder, const Scalar& b) {
  return ~equal(remainder, like(b, 0)) &
         binary(ScalarOp::Xor, is_negative(remainder), is_negative(b));
}

void refuse_bool(const Scalar& x) {
  if (x.dtype() == DType::Bool) fail("the operands must be numbers, but are bool");
}

}  // namespace

DType working_type(DType dtype) {
  return dtype == DType::F16 || dtype == DType::BF16 ? DType::F32 : dtype;
}

Scalar widen(const Scalar& x) { return cast(working_type(x.dtype()), x); }

Scalar like(const Scalar& x, double value) { return number(x.dtype(), value); }

Scalar size_like(const Scalar& x, const Index& size) { return cast(x.dtype(), index_value(size)); }

ScalarOp for_dtype(ScalarOp op, DType dtype) {
  if (dtype == DType::Bool && op == ScalarOp::Add) return ScalarOp::Max;
  return dtype == DType::Bool && op == ScalarOp::Mul ? ScalarOp::Min : op;
}

Scalar sum_of_products(const Indices& extents, const std::function<Scalar(const Indices&)>& a,
                       const std::function<Scalar(const Indices&)>& b) {
  const DType dtype = a(make_axes(extents)).dtype();
  return cast(dtype, reduce(for_dtype(ScalarOp::Add, dtype), extents, [&](const Indices& k) {
                const Scalar left = widen(a(k));
                return binary(for_dtype(ScalarOp::Mul, dtype), left, widen(b(k)));
              }));
}

Scalar relu(const Scalar& x) { return max(x, like(x, 0)); }

Scalar leaky_relu(const Scalar& x, const Scalar& slope) {
  refuse_bool(x);
  return select(is_negative(x), cast(x.dtype(), widen(x) * cast(working_type(x.dtype()), slope)),
                x);
}

Scalar clip(const Scalar& x, const Scalar& low, const Scalar& high) {
  return min(max(x, low), high);
}

Scalar sigmoid(const Scalar& x) {
  return real_formula(
      x, [](const Scalar& v) { return like(v, 1) / (like(v, 1) + unary(ScalarOp::RoughExp, -v)); });
}

Scalar silu(const Scalar& x) {
  return real_formula(
      x, [](const Scalar& v) { return v / (like(v, 1) + unary(ScalarOp::RoughExp, -v)); });
}

Scalar gelu(const Scalar& x) {
  return real_formula(x, [](const Scalar& v) {
    const Scalar curve = unary(ScalarOp::Erf, v * like(v, std::numbers::sqrt2 / 2));
    return v * like(v, 0.5) * (like(v, 1) + curve);
  });
}

Scalar gelu_tanh(const Scalar& x) {
  constexpr double kLinear = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715 * kLinear;
  return real_formula(x, [](const Scalar& v) {
    const Scalar curve = unary(ScalarOp::Tanh, v * (like(v, kLinear) + v * v * like(v, kCubic)));
    return v * like(v, 0.5) * (like(v, 1) + curve);
  });
}

Scalar softplus(const Scalar& x) { return log_add_exp(x, like(x, 0)); }

Scalar elu(const Scalar& x, double alpha) {
  return real_formula(x, [&](const Scalar& v) {
    return select(is_negative(v), like(v, alpha) * unary(ScalarOp::Expm1, v), v);
  });
}

Scalar selu(const Scalar& x, double alpha, double scale) {
  return real_formula(x, [&](const Scalar& v) { return like(v, scale) * elu(v, alpha); });
}

Scalar hard_sigmoid(const Scalar& x, double alpha, double beta) {
  return real_formula(x, [&](const Scalar& v) {
    return clip(v * like(v, alpha) + like(v, beta), like(v, 0), like(v, 1));
  });
}

Scalar rsqrt(const Scalar& x) {
  return real_formula(x, [](const Scalar& v) { return like(v, 1) / unary(ScalarOp::Sqrt, v); });
}

Scalar sign(const Scalar& x) {
  return select(less(like(x, 0), x), like(x, 1), select(is_negative(x), like(x, -1), x));
}

Scalar floor_quotient(const Scalar& a, const Scalar& b) {
  refuse_bool(a);
  if (is_float(a.dtype())) return cast(a.dtype(), unary(ScalarOp::Floor, widen(a) / widen(b)));
  if (is_unsigned_integer(a.dtype())) return a / b;
  return a / b - cast(a.dtype(), rounded_up(binary(ScalarOp::Rem, a, b), b));
}

Scalar floor_mod(const Scalar& a, const Scalar& b) {
  refuse_bool(a);
  Scalar remainder = binary(ScalarOp::Rem, a, b);
  if (is_unsigned_integer(a.dtype())) return remainder;
  return select(rounded_up(remainder, b), remainder + b, remainder);
}

Scalar log_add_exp(const Scalar& a, const Scalar& b) {
  const Scalar x = as_real(a);
  const Scalar y = as_real(b);
  // Equal infinities have no difference.
  const Scalar gap = select(equal(x, y), like(x, 0), unary(ScalarOp::Abs, x - y));
  return cast(a.dtype(), max(x, y) + unary(ScalarOp::Log1p, unary(ScalarOp::Exp, -gap)));
}

Scalar is_nan(const Scalar& x) {
  return is_float(x.dtype()) ? ~equal(x, x) : integer(DType::Bool, 0);
}

Scalar is_inf(const Scalar& x) {
  if (!is_float(x.dtype())) return integer(DType::Bool, 0);
  return equal(unary(ScalarOp::Abs, x), like(x, std::numeric_limits<double>::infinity()));
}

Scalar is_finite(const Scalar& x) {
  if (!is_float(x.dtype())) return integer(DType::Bool, 1);
  return less(unary(ScalarOp::Abs, x), like(x, std::numeric_limits<double>::infinity()));
}

}  // namespace insitu::ops
