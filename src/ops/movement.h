#pragma once

#include <optional>

#include "ops/shape.h"

namespace insitu::ops {

ValueId copy(Builder& builder, ValueId x);
/// One dimension may be -1, for whatever is left. A 0 is a size like any other.
ValueId reshape(Builder& builder, ValueId x, Indices shape);
ValueId flatten(Builder& builder, ValueId x);
/// Dimension d of the result is dimension order[d] of `x`.
ValueId permute(Builder& builder, ValueId x, const Axes& order);
/// `axes` are positions in the result.
ValueId expand_dims(Builder& builder, ValueId x, const Axes& axes);
/// Without `axes`, drops each dimension that is the constant 1.
ValueId squeeze(Builder& builder, ValueId x, const std::optional<Axes>& axes = {});
/// Only `x` stretches. For both to, pass `broadcast_shapes(builder, builder.shape(x), shape)`.
ValueId broadcast_to(Builder& builder, ValueId x, const Indices& shape);
ValueId flip(Builder& builder, ValueId x, const Axes& axes);
/// Whole copies, end to end. The shorter of the shape and `counts` gets leading ones.
ValueId tile(Builder& builder, ValueId x, const Indices& counts);
/// Each element `count` times in a row.
ValueId repeat(Builder& builder, ValueId x, const Index& count, int64_t axis);
/// The row-major bytes of `x` from `byte_offset` on, read as `type`.
ValueId view_bytes(Builder& builder, ValueId x, const TensorType& type, const Index& byte_offset);

/// As Python's begin:end:step, with bounds that are clamped. The extremes of int64 work as bounds.
struct Slice {
  int64_t axis = 0;
  Index begin;
  Index end;
  int64_t step = 1;
};
/// The positions first + i * step for i in [0, count), which the caller knows to be in range.
struct Span {
  Index first;
  Index count;
  Index step = 1;
};
Span resolve_slice(Builder& builder, const Slice& slice, const Index& size);
/// A span for each dimension of `shape`.
std::vector<Span> resolve_slices(Builder& builder, const std::vector<Slice>& slices,
                                 const Indices& shape);
ValueId slice(Builder& builder, ValueId x, const std::vector<Slice>& slices);
/// Takes a span for each dimension.
ValueId crop(Builder& builder, ValueId x, const std::vector<Span>& spans);
/// The sizes must add up to the dimension.
ValueIds split(Builder& builder, ValueId x, int64_t axis, const Indices& sizes);
/// Parts of ceil(size / count) elements, with a shorter end.
ValueIds split_evenly(Builder& builder, ValueId x, int64_t axis, int64_t count);

ValueId concat(Builder& builder, const ValueIds& parts, int64_t axis);
/// Joins along a new axis.
ValueId stack(Builder& builder, const ValueIds& parts, int64_t axis);

enum class PadMode : uint8_t { Constant, Edge, Reflect, Wrap };
struct Padding {
  Indices before;  ///< For each dimension. A negative amount removes elements.
  Indices after;
  PadMode mode = PadMode::Constant;
  Scalar fill;  ///< Zero if not given.
};
ValueId pad(Builder& builder, ValueId x, const Padding& padding);

}  // namespace insitu::ops
