#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/import_options.h"
#include "onnx/model.h"
#include "runtime/model_interface.h"
#include "runtime/program.h"

namespace insitu {

/// What a call gives for the inputs that are not plain tensors: sequences, optionals, and
/// initializers that it overrides. Each has the ranks of its tensors, or none for an empty
/// optional.
///
/// A graph has only tensors, so a sequence `xs` becomes the inputs or outputs `xs[0]`, `xs[1]`...
using OnnxFeed = std::map<std::string, std::optional<std::vector<int64_t>>>;

/// Reads a serialised ModelProto. Constants point into the bytes, and share their owners. `name`
/// stands for the model in messages.
///
/// Throws Error for a fault in the model, and NeedsInputValues where the values of inputs decide
/// its structure.
Graph import_onnx(const Bytes& bytes, const onnx::ExternalFiles& external, const std::string& name,
                  const ImportOptions& options = {}, const OnnxFeed& feed = {});

ModelInterface interface_of(const onnx::ModelProto& model);

/// The inputs and outputs as they are declared, for when the model cannot be imported yet.
Program::Signature declared_signature(const ModelInterface& interface, const OnnxFeed& feed = {});

struct OnnxOperator {
  std::string domain;  ///< Empty for the default domain.
  std::string name;
  std::string limits;  ///< What of the operator is refused or left open, if anything.
};

/// Every operator that can be imported, sorted by domain and name.
std::vector<OnnxOperator> supported_onnx_operators();

}  // namespace insitu
