#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/import_options.h"
#include "onnx/model.h"

namespace insitu {

/// What a call gives for the inputs that are not plain tensors: sequences, optionals, and
/// initializers that it overrides. Each has the ranks of its tensors, or none for an empty
/// optional.
///
/// A graph has only tensors, so a sequence `xs` becomes the inputs or outputs `xs[0]`, `xs[1]`...
using OnnxFeed = std::map<std::string, std::optional<std::vector<int64_t>>>;

/// Reads an ONNX file. Constants point into its mapping, which they keep alive. External data may
/// come only from beneath the file's folder, or from the Hugging Face cache that holds the file.
///
/// Throws Error for a fault in the file, and NeedsInputValues where the values of inputs decide
/// the model's structure.
Graph import_onnx_file(const std::string& path, const ImportOptions& options = {},
                       const OnnxFeed& feed = {});

/// Reads a serialised ModelProto, which can have no external data. Constants point into `bytes`
/// and share `owner`; with no owner, the bytes are copied first.
Graph import_onnx_bytes(std::span<const std::byte> bytes, const ImportOptions& options = {},
                        std::shared_ptr<void> owner = {}, const OnnxFeed& feed = {});

/// What a model declares about itself.
struct OnnxInterface {
  struct Tensor {
    std::string name;
    DType dtype = DType::F32;
    std::vector<int64_t> shape;          ///< -1 for a symbolic size.
    std::vector<std::string> dim_names;  ///< Of each symbolic size, and otherwise empty.
  };
  std::vector<Tensor> inputs;  ///< Without initializers, unless they are fed.
  std::vector<Tensor> outputs;
  /// The same as they are written, with each output as often as the graph lists it.
  std::vector<onnx::ValueInfo> listed_inputs;
  std::vector<onnx::ValueInfo> listed_outputs;
  std::vector<onnx::ValueInfo> overridable;  ///< The inputs that have an initializer.
  std::vector<std::string> external_files;   ///< As the model spells them.
  std::string producer;
  std::string graph_name;
  std::string graph_description;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::map<std::string, std::string> metadata;
};

/// Imports nothing, and opens no external data.
OnnxInterface read_onnx_interface(std::span<const std::byte> bytes, const OnnxFeed& feed = {});

struct OnnxOperator {
  std::string domain;  ///< Empty for the default domain.
  std::string name;
  std::string limits;  ///< What of the operator is refused or left open, if anything.
};

/// Every operator that can be imported, sorted by domain and name.
std::vector<OnnxOperator> supported_onnx_operators();

}  // namespace insitu
