#pragma once

#include "onnx/call.h"
#include "ops/block.h"

/// What If, Loop and Scan share.
namespace insitu::onnx {

ValueIds as_tensors(const Call& call, const Items& items);
/// The one element of `x`, as a bool scalar.
ValueId as_condition(const Call& call, ValueId x);

}  // namespace insitu::onnx
