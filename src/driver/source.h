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
  enum class Format : uint8_t { Onnx, Relax, Artifact, Tape };
  Format format = Format::Relax;
  std::string name;  ///< For messages.
  Bytes bytes;
  std::vector<Tensor> constants;  ///< Those of a TVM module or a tape, beside its text.
  onnx::ExternalFiles external;
  OnnxFeed feed;
};

/// Runs the format's reader.
Graph import_source(const ModelSource& source, const ImportOptions& options);

}  // namespace insitu
