#pragma once

#include "onnx/model.h"

namespace insitu::onnx {

/// Fails unless this is a tensor of a supported type, or a sequence or an optional of such. `role`
/// is "input" or "output".
DType declared_dtype(const ValueInfo& info, const char* role);

/// The name of a dimension that is not fixed. One with no name gets "<tensor>_dim<axis>".
std::string size_name(const ValueInfo& info, size_t axis);

/// The name of a tensor of a sequence that is an input or an output.
std::string element_name(const std::string& sequence, size_t position);

/// The graph's inputs for one of the model's, to which a call gives tensors of these ranks.
std::vector<ValueInfo> fed_tensors(const ValueInfo& input, const std::vector<int64_t>& ranks);

}  // namespace insitu::onnx
