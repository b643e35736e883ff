#pragma once

#include <functional>

#include "graph/builder.h"

/// What branches and loops share.
namespace insitu::ops {

/// The block whose results `contents` computes from its parameters. If that throws, the block is
/// dropped and the builder stays usable.
Block build_block(Builder& builder, const std::vector<TensorType>& parameter_types,
                  const std::function<ValueIds(const ValueIds&)>& contents);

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

}  // namespace insitu::ops
