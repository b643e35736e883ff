#pragma once

#include "ops/shape.h"

namespace insitu::ops {

/// The float32 values of `x` once each `block` of its last dimension is quantised to int8.
ValueId rounded_to_bytes(Builder& builder, ValueId x, int64_t block);

}  // namespace insitu::ops
