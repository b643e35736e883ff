#pragma once

#include "onnx/call.h"
#include "ops/block.h"

/// What If, Loop and Scan share.
namespace insitu::onnx {

constexpr const char* kRaggedStack =
    "the tensors of a sequence whose length is not fixed must have one shape";

ValueIds as_tensors(const Call& call, const Items& items);
/// Whether it is a tensor or a Stack, and so can pass in and out of a block.
bool is_one_tensor(const Item& item);
/// The tensor of each such item, and the items again with other tensors.
ValueIds tensors_in(const Call& call, const Items& items);
Items with_tensors(const Items& kinds, const ValueIds& tensors);
/// The one element of `x`, as a bool scalar.
ValueId as_condition(const Call& call, ValueId x);

}  // namespace insitu::onnx
