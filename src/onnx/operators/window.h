#pragma once

#include "onnx/call.h"
#include "ops/convolution.h"
#include "ops/pooling.h"

namespace insitu::onnx {

/// From the attributes `strides`, `dilations` and `pads`.
ops::Window explicit_window(Call& call, size_t spatial_rank);

/// From those, `auto_pad`, `group` and `kernel_shape`.
ops::Convolution convolution_options(Call& call, ValueId x, ValueId weight);
/// The window of a pooling node over `x`.
ops::Pool pool_options(Call& call, ValueId x);

}  // namespace insitu::onnx
