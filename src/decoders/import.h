#pragma once

#include <string>

#include "decoders/file.h"
#include "graph/graph.h"
#include "graph/import_options.h"
#include "runtime/model_interface.h"

/// Reads language models that come as settings and weights, with no graph.
namespace insitu::decoders {

struct Files {
  bool is_gguf = false;
  std::string name;  ///< The path of a checkpoint's folder, or of a GGUF model's first file.
  File first;        ///< A checkpoint's config.json, or a GGUF model's first file.
  FindFile find;
};

/// The path of the file that FindFile is asked for by `key`, in the model of this name.
std::string path_of(bool is_gguf, const std::string& name, const std::string& key);

struct Declarations {
  ModelInterface interface;
  /// How the model asks for tokens to be chosen: a JSON object with transformers' names.
  std::string generation_settings;
};

/// Finds each of the model's files, and reads only their headers.
Declarations declarations_of(const Files& files);

/// The graph has the ports of an export: `input_ids` and `past_key_values.N.key` and `.value` go
/// in, and `logits` and `present.N.key` and `.value` come out. Positions follow from the caches,
/// unless each of them keeps only a window: then `position_ids` goes in too.
Graph import_decoder(const Files& files, const ImportOptions& options);

}  // namespace insitu::decoders
