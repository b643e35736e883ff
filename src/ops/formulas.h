#pragma once

#include "kernel/scalar.h"

/// Formulas for one element, for use with `elementwise`. Each keeps the dtype of its arguments, and
/// works in float32 if that is a half-width float. NaN propagates.
namespace insitu::ops {

/// float32 for a half-width float, and otherwise the type itself.
DType working_type(DType dtype);
Scalar widen(const Scalar& x);
/// `value` in the dtype of `x`.
Scalar like(const Scalar& x, double value);
Scalar size_like(const Scalar& x, const Index& size);
/// `op`, except that for bool Add is Max and Mul is Min.
ScalarOp for_dtype(ScalarOp op, DType dtype);
/// The sum of `a(axes) * b(axes)` over new axes of these extents.
Scalar sum_of_products(const Indices& extents, const std::function<Scalar(const Indices&)>& a,
                       const std::function<Scalar(const Indices&)>& b);

Scalar relu(const Scalar& x);
Scalar leaky_relu(const Scalar& x, const Scalar& slope);
/// `high` wins if the bounds cross.
Scalar clip(const Scalar& x, const Scalar& low, const Scalar& high);
Scalar sigmoid(const Scalar& x);
Scalar silu(const Scalar& x);
Scalar gelu(const Scalar& x);
Scalar gelu_tanh(const Scalar& x);
Scalar softplus(const Scalar& x);
/// alpha * (exp(x) - 1) below zero.
Scalar elu(const Scalar& x, double alpha);
Scalar selu(const Scalar& x, double alpha, double scale);
/// alpha * x + beta, clipped to [0, 1].
Scalar hard_sigmoid(const Scalar& x, double alpha, double beta);
Scalar rsqrt(const Scalar& x);
Scalar sign(const Scalar& x);
/// Rounds the quotient down. For integers, x / 0 is 0.
Scalar floor_quotient(const Scalar& a, const Scalar& b);
/// Has the divisor's sign. For integers, x mod 0 is 0.
Scalar floor_mod(const Scalar& a, const Scalar& b);
Scalar log_add_exp(const Scalar& a, const Scalar& b);

/// These give bool, and take any dtype.
Scalar is_nan(const Scalar& x);
Scalar is_inf(const Scalar& x);
Scalar is_finite(const Scalar& x);

}  // namespace insitu::ops
