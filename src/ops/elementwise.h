#pragma once

#include <functional>

#include "ops/formulas.h"
#include "ops/shape.h"

namespace insitu::ops {

using Scalars = std::vector<Scalar>;

/// `formula` of each element: `elementwise(builder, x, sigmoid)`.
ValueId elementwise(Builder& builder, ValueId x,
                    const std::function<Scalar(const Scalar&)>& formula);
/// The operands broadcast, and must have one dtype.
ValueId elementwise(Builder& builder, ValueId a, ValueId b,
                    const std::function<Scalar(const Scalar&, const Scalar&)>& formula);
/// The operands broadcast, and may have any dtypes.
ValueId elementwise(Builder& builder, const ValueIds& operands,
                    const std::function<Scalar(const Scalars&)>& formula);

/// A dtype that `op` does not take is an error, but an integer is its own Floor, Ceil, Round and
/// Trunc, and for bool Add is Or and Mul is And.
ValueId unary(Builder& builder, ScalarOp op, ValueId x);
ValueId binary(Builder& builder, ScalarOp op, ValueId a, ValueId b);
ValueId cast(Builder& builder, ValueId x, DType dtype);
ValueId where(Builder& builder, ValueId condition, ValueId if_true, ValueId if_false);
/// Has the dtype of `base`, which the exponent need not share.
ValueId power(Builder& builder, ValueId base, ValueId exponent);

}  // namespace insitu::ops
