#pragma once

#include "runtime/tensor.h"

namespace insitu {

/// `copy_elements` for weights: a band of the source at a time, on every core. If `from.owner` maps
/// a file, the bands that are done leave memory, so the weights are never resident twice.
void stream_elements(const Tensor& from, const Tensor& to);

}  // namespace insitu
