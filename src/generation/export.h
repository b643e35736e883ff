#pragma once

#include <optional>
#include <string>

#include "session/source.h"

namespace insitu::generation {

/// The files of a language model, by the part that each plays, and its settings.
struct Export {
  PinnedSource step;  ///< The decoder that takes caches.
  /// The decoder that takes none, if `step` cannot start a text and has no branch that does.
  std::optional<PinnedSource> first;
  std::optional<PinnedSource> encoder;
  /// A JSON object with transformers' names for the settings. Pickles keep it. It also has:
  ///
  /// - "ports": the names of the decoder's inputs and outputs, by their roles;
  /// - "switches": the lengths past which every position has other rotary angles;
  /// - "positions": how many the model has, if that is limited.
  std::string config;
};

/// Reads the folder of an export or a checkpoint, or a GGUF file.
Export read_export(const std::string& path);

}  // namespace insitu::generation
