#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/import_options.h"
#include "onnx/import.h"
#include "support/file.h"

namespace insitu {

/// What a reader needs of a model, in memory that nothing changes. The pipeline opens no file.
struct ModelSource {
  /// Pickles depend on the numbers.
  enum class Format : uint8_t { Onnx, Relax, Artifact, Tape, Checkpoint, Gguf };
  Format format = Format::Relax;
  std::string name;  ///< For messages.
  Bytes bytes;
  std::vector<Tensor> constants;  ///< Those of a TVM module or a tape, beside its text.
  onnx::ExternalFiles external;
  OnnxFeed feed;
};

/// Whether the format holds a decoder's settings and weights, in place of a graph.
constexpr bool is_decoder(ModelSource::Format format) {
  return format == ModelSource::Format::Checkpoint || format == ModelSource::Format::Gguf;
}

/// Runs the format's reader.
Graph import_source(const ModelSource& source, const ImportOptions& options);

}  // namespace insitu
