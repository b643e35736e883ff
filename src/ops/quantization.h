#pragma once

#include "ops/shape.h"

namespace insitu::ops {

/// The float32 values of `x` once each `block` of its last dimension is quantised to int8.
ValueId rounded_to_bytes(Builder& builder, ValueId x, int64_t block);

/// Three rows that add up to the one `row` of float32, within 2^-23 of the largest in each block.
/// Each is quantised as above, and holds what the rows before it have left.
ValueId split_into_bytes(Builder& builder, ValueId row, int64_t block);

}  // namespace insitu::ops
