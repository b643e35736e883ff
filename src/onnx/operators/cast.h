#pragma once

#include "onnx/call.h"

namespace insitu::onnx {

/// The input as numbers: a narrow one is decoded, and any other is given as it is.
ValueId decoded_input(Call& call, size_t position);

}  // namespace insitu::onnx
