#pragma once

#include "onnx/model.h"

namespace insitu::onnx {

/// Fails unless this is a tensor of a supported type. `role` is "input" or "output".
DType declared_dtype(const ValueInfo& info, const char* role);

/// The name of a dimension that is not fixed. One with no name gets "<tensor>_dim<axis>".
std::string size_name(const ValueInfo& info, size_t axis);

}  // namespace insitu::onnx
