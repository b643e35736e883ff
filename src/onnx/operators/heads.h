#pragma once

#include "ops/heads.h"

namespace insitu::onnx {

using ops::merge_heads;
using ops::rotate_pairs;
using ops::split_heads;

/// The int64 row [1, count] that counts up from `first`.
ValueId positions_from(Builder& builder, const Scalar& first, const Index& count);

}  // namespace insitu::onnx
