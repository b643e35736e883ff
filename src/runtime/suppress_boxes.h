#pragma once

#include <cstdint>

namespace insitu {

/// Builtin::SuppressBoxes.
void suppress_boxes(const int64_t* parameters, void* const* tensors);

}  // namespace insitu
