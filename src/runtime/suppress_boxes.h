#pragma once

#include <cstdint>

namespace insitu {

/// Builtin::SuppressBoxes.
void suppress_boxes(const int64_t* parameters, void* const* tensors, int64_t threads);

}  // namespace insitu
