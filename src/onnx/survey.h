#pragma once

#include <tuple>

#include "onnx/model.h"

/// What can be told about a model before any node is imported.
namespace insitu::onnx {

/// With local functions inlined and loops unrolled.
constexpr int64_t kMaxNodes = 1'000'000;

/// A model's local functions.
class Functions {
 public:
  explicit Functions(const ModelProto& model);
  /// The function that a node calls, or null.
  const FunctionProto* find(const NodeProto& node) const;

 private:
  std::map<std::tuple<std::string, std::string, std::string>, const FunctionProto*> by_name_;
};

/// Throws one Error that lists every unsupported operator, and refuses a model that is recursive
/// or too large.
void require_supported(const ModelProto& model, const Functions& functions);

/// The nodes as written, but with each after those whose outputs it reads. Throws on a cycle.
std::vector<const NodeProto*> in_running_order(const GraphProto& graph);

/// The node's name or, if it has none, that of its first output.
std::string display_name(const NodeProto& node);

}  // namespace insitu::onnx
