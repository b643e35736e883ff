#pragma once

#include "decoders/settings.h"
#include "decoders/stored_tensor.h"

namespace insitu::decoders {

/// What the headers of a model's files say.
struct Model {
  Settings settings;
  StoredTensors tensors;
  Json generation;  ///< Settings for choosing tokens, under transformers' names.
  /// The tensors have GGUF's names, and its conventions: gains are whole, and a bias is used if it
  /// is there.
  bool is_gguf = false;
};

Model read_checkpoint(const File& config, const FindFile& find);
Model read_gguf(const File& first, const FindFile& find);

}  // namespace insitu::decoders
