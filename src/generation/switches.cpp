#include "generation/switches.h"

#include <cstring>

namespace insitu::generation {
namespace {

/// Looks through a graph and its branches, which see the names of the graphs around them.
class Survey {
 public:
  void add(const onnx::GraphProto& graph) {
    for (const onnx::TensorProto& tensor : graph.initializers) add_number(tensor.name, tensor);
    for (const onnx::NodeProto& node : graph.nodes) add(node);
  }

  std::set<int64_t> finish() {
    for (const std::string& condition : conditions_) {
      if (const auto found = comparisons_.find(condition); found != comparisons_.end())
        add_switch(*found->second);
    }
    return switches_;
  }

 private:
  void add(const onnx::NodeProto& node) {
    const std::string& type = node.op_type;
    if (node.outputs.empty()) return;
    if (type == "If" && !node.inputs.empty()) conditions_.push_back(node.inputs[0]);
    if ((type.starts_with("Greater") || type.starts_with("Less")) && node.inputs.size() == 2)
      comparisons_[node.outputs[0]] = &node;
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* branch = std::get_if<std::shared_ptr<const onnx::GraphProto>>(&attribute))
        add(**branch);
      if (type != "Constant") continue;
      if (const auto* tensor = std::get_if<onnx::TensorProto>(&attribute))
        add_number(node.outputs[0], *tensor);
      if (const auto* number = std::get_if<int64_t>(&attribute))
        numbers_[node.outputs[0]] = *number;
    }
  }

  void add_number(const std::string& name, const onnx::TensorProto& proto) {
    if (!proto.tensor) return;
    const auto read = [&](auto number) {
      std::memcpy(&number, proto.tensor->data, sizeof number);
      numbers_[name] = number;
    };
    if (proto.tensor->dtype == DType::I64) read(int64_t{});
    if (proto.tensor->dtype == DType::I32) read(int32_t{});
  }

  /// A comparison of anything else than the length costs only a second reading of the text.
  void add_switch(const onnx::NodeProto& comparison) {
    for (const size_t side : {0, 1}) {
      const auto found = numbers_.find(comparison.inputs[side]);
      if (found == numbers_.end() || found->second < 2) continue;
      // `length > n` and `length <= n` both change after n, and the other two before it.
      const bool changes_after =
          comparison.op_type == (side == 1 ? "Greater" : "Less") ||
          comparison.op_type == (side == 1 ? "LessOrEqual" : "GreaterOrEqual");
      switches_.insert(changes_after ? found->second : found->second - 1);
    }
  }

  std::set<int64_t> switches_;
  std::map<std::string, int64_t> numbers_;
  std::map<std::string, const onnx::NodeProto*> comparisons_;
  std::vector<std::string> conditions_;
};

}  // namespace

std::set<int64_t> switches_of(const PinnedSource& decoder) {
  if (decoder.format() != PinnedSource::Format::Onnx) return {};
  const onnx::ModelProto model = decoder.outline();
  Survey survey;
  survey.add(model.graph);
  for (const onnx::FunctionProto& function : model.functions) survey.add(function.body);
  return survey.finish();
}

}  // namespace insitu::generation
