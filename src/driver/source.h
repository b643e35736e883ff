#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/import_options.h"
#include "onnx/import.h"
#include "runtime/program.h"
#include "support/file.h"

namespace insitu {

/// A model as the user gave it.
struct ModelSource {
  enum class Format : uint8_t { Onnx, Relax, Artifact, Tape };
  Format format = Format::Relax;
  std::string name;  ///< For messages.
  Bytes bytes;       ///< Empty for an ONNX file, which is mapped only while it is read.
  std::vector<Tensor> constants;  ///< Those of a TVM module or a tape, beside its text.
  std::string path;               ///< Of an ONNX file: absolute.
  std::string stamp;              ///< Of an ONNX file: differs if the file has changed.
  OnnxFeed feed;
};

/// Both tell the format by the contents, then by the extension. They throw Error for what is
/// plainly no model, such as a web page.
ModelSource open_source(const std::string& path);
ModelSource source_from_bytes(Bytes bytes, std::string name);

/// Runs the format's reader.
Graph import_source(const ModelSource& source, const ImportOptions& options);

/// What an ONNX model declares about itself.
OnnxInterface declared_interface(const ModelSource& source);
/// The inputs and outputs that an ONNX model declares, for when it cannot be imported yet.
Program::Signature declared_signature(const ModelSource& source);

}  // namespace insitu
