#pragma once

#include "decoders/stored_tensor.h"

namespace insitu::decoders {

/// The tensors that the header of a safetensors file lists.
std::vector<StoredTensor> read_safetensors(const File& file);

}  // namespace insitu::decoders
