#pragma once

#include "ops/shape.h"

namespace insitu::ops {

/// `value` may read other values: `full(builder, shape, builder.at(fill, {}))`.
ValueId full(Builder& builder, const Indices& shape, const Scalar& value);
/// The tensor of this constant shape with these row-major elements, which may be symbolic.
ValueId from_indices(Builder& builder, const Indices& elements, const Indices& shape,
                     DType dtype = DType::I64);
/// The shape of `x`, as an int64 vector.
ValueId shape_of(Builder& builder, ValueId x);

/// How many of start, start + step, ... come before `end`. `step` is not zero.
Index range_length(const Index& start, const Index& end, int64_t step);
/// start + i * step for i in [0, count), in the dtype of both.
ValueId arange(Builder& builder, const Scalar& start, const Scalar& step, const Index& count);
/// Ones on the diagonal that is `offset` above the main one.
ValueId eye(Builder& builder, const Index& rows, const Index& columns, const Index& offset,
            DType dtype);

struct OneHot {
  Index depth;
  int64_t axis = -1;
  bool wrap_negative = true;  ///< If not, a negative index is off everywhere.
};
ValueId one_hot(Builder& builder, ValueId indices, const Scalar& on, const Scalar& off,
                const OneHot& options);

enum class Triangle : uint8_t { Lower, Upper };
/// Zeroes the other side of the diagonal that is the integer `offset` above the main one.
ValueId triangle(Builder& builder, ValueId x, Triangle kept, const Scalar& offset);

}  // namespace insitu::ops
