#pragma once

#include "onnx/call.h"

/// What If, Loop and Scan share.
namespace insitu::onnx {

/// Adds to the end of a finished block. `contents` takes the new parameters, may read the block's
/// values, and gives the results that replace the block's own.
void extend_block(Builder& builder, Block& block, const std::vector<TensorType>& parameter_types,
                  const std::function<ValueIds(const ValueIds&)>& contents);

/// Whether `shape` mentions a size that is bound inside `block`, and so means nothing outside it.
bool uses_inner_size(const Block& block, const Indices& shape);

/// `x`, with its shape spelt as `shape`. A call fails with `message` if the two then differ.
ValueId restate_shape(Builder& builder, ValueId x, const Indices& shape, const char* message);

/// The value of `x` when each symbolic size is 128, or its bound if that is less.
int64_t at_ordinary_sizes(const Index& x);

std::vector<TensorType> types_of(const Builder& builder, const ValueIds& values);
ValueIds as_tensors(const Call& call, const Items& items);
/// The one element of `x`, as a bool scalar.
ValueId as_condition(const Call& call, ValueId x);

}  // namespace insitu::onnx
