#pragma once

#include "decoders/config.h"
#include "decoders/stored_tensor.h"

namespace insitu::decoders {

struct GgufHeader {
  Json metadata;  ///< An object. Its strings are the file's bytes, so they need not be UTF-8.
  std::vector<StoredTensor> tensors;
};

GgufHeader read_gguf_header(const File& file);

/// The keys and values of the GGUF file at `path`, whatever its architecture and its tensors are.
Json metadata(const std::string& path);

}  // namespace insitu::decoders
