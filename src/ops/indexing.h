#pragma once

#include <optional>

#include "ops/movement.h"

/// Indices have any integer dtype. One that is out of range makes the call fail.
namespace insitu::ops {

/// An integer as an int64 position in a dimension of this size: size is added if it is negative.
Scalar from_end(const Scalar& index, const Index& size);
/// `body` of the positions that these integers stand for in dimensions of these sizes.
Scalar look_up_all(const std::vector<Scalar>& indices, const Indices& sizes,
                   const std::function<Scalar(const Indices&)>& body);

/// NumPy's take, and ONNX's Gather.
ValueId take(Builder& builder, ValueId x, ValueId indices, int64_t axis);
ValueId gather_elements(Builder& builder, ValueId x, ValueId indices, int64_t axis);
/// The last dimension of `indices` holds coordinates.
ValueId gather_nd(Builder& builder, ValueId x, ValueId indices, int64_t batch_dims = 0);

/// Add, Mul, Min or Max of the old element and the update. Without one, the last update wins.
using Combiner = std::optional<ScalarOp>;
ValueId scatter_elements(Builder& builder, ValueId x, ValueId indices, ValueId updates,
                         int64_t axis, Combiner combiner = {});
ValueId scatter_nd(Builder& builder, ValueId x, ValueId indices, ValueId updates,
                   Combiner combiner = {});
/// `x`, with `update` in place of `slice(x, slices)`.
ValueId update_slice(Builder& builder, ValueId x, ValueId update, const std::vector<Slice>& slices);

/// The positions of the elements of a vector that are not zero, in int64. Binds a new size.
ValueId true_positions(Builder& builder, ValueId flags);
/// int64[rank, count]: the coordinates of the elements that are not zero.
ValueId nonzero(Builder& builder, ValueId x);
/// The slices along `axis` at which the vector `condition`, which may be shorter, is true.
ValueId compress(Builder& builder, ValueId x, ValueId condition, int64_t axis);

}  // namespace insitu::ops
