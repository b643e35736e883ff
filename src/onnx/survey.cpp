#include "onnx/survey.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <unordered_map>

#include "onnx/table.h"
#include "support/suggest.h"

namespace insitu::onnx {
namespace {

std::vector<const GraphProto*> subgraphs_of(const NodeProto& node) {
  std::vector<const GraphProto*> graphs;
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const GraphProto>>(&attribute)) {
      graphs.push_back(graph->get());
    }
  }
  return graphs;
}

/// Why a whole family of operators is left out, and what to do instead. Empty for any other.
std::string_view reason_for_refusing(std::string_view name) {
  if (name.starts_with("ai.onnx.ml.")) return "classical machine learning is out of scope";
  if (name.starts_with("ai.onnx.preview.training.") || name.starts_with("ai.onnx.training.")) {
    return "training is out of scope";
  }
  if (name.starts_with("String") || name == "RegexFullMatch" || name == "com.microsoft.Tokenizer") {
    return "strings are out of scope; turn text into numbers before the model";
  }
  if (name.starts_with("com.microsoft.nchwc.")) {
    return "ONNX Runtime laid this out for one CPU; use the original model, or save it at the "
           "level ORT_ENABLE_EXTENDED";
  }
  return {};
}

class Survey {
 public:
  explicit Survey(const Functions& functions) : functions_(functions) {}

  /// Gives the count of nodes after inlining.
  int64_t walk(const GraphProto& graph, int depth) {
    if (depth > kMaxNesting) {
      fail("functions call themselves, or nest deeper than the limit of {}", kMaxNesting);
    }
    int64_t count = 0;
    for (const NodeProto& node : graph.nodes) {
      count += 1 + walk_node(node, depth);
      if (count > kMaxNodes) fail("the model has more than the limit of {} nodes", kMaxNodes);
    }
    return count;
  }

  void report() const {
    if (unsupported_.empty()) return;
    std::vector<std::string> known;
    for (const auto& [name, definition] : operator_table().all()) known.push_back(name);
    std::string lines;
    for (const auto& [name, node] : unsupported_) {
      const std::string_view reason = reason_for_refusing(name);
      lines +=
          fmt::format("\n  {}, at node '{}'{}", name, node,
                      reason.empty() ? did_you_mean(name, known) : fmt::format(": {}", reason));
    }
    fail(ErrorCode::Unsupported, "the model uses {} not supported:{}",
         unsupported_.size() == 1 ? "an operator that is" : "operators that are", lines);
  }

 private:
  int64_t walk_node(const NodeProto& node, int depth) {
    int64_t count = 0;
    for (const GraphProto* graph : subgraphs_of(node)) count += walk(*graph, depth + 1);
    if (const FunctionProto* function = functions_.find(node)) {
      if (!counts_.contains(function)) counts_.emplace(function, walk(function->body, depth + 1));
      return count + counts_.at(function);
    }
    std::string name = qualified_name(node);
    if (!operator_table().all().contains(name)) {
      unsupported_.try_emplace(std::move(name), display_name(node));
    }
    return count;
  }

  const Functions& functions_;
  std::map<const FunctionProto*, int64_t> counts_;
  std::map<std::string, std::string> unsupported_;
};

/// The names that a node reads, with those that its subgraphs take from outside.
std::vector<std::string_view> names_read(const NodeProto& node) {
  std::vector<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const GraphProto* graph : subgraphs_of(node)) {
    std::set<std::string_view> own;
    for (const ValueInfo& input : graph->inputs) own.insert(input.name);
    for (const TensorProto& initializer : graph->initializers) own.insert(initializer.name);
    for (const NodeProto& inner : graph->nodes) {
      own.insert(inner.outputs.begin(), inner.outputs.end());
    }
    const auto note = [&](std::string_view name) {
      if (!own.contains(name)) names.push_back(name);
    };
    for (const NodeProto& inner : graph->nodes) {
      for (const std::string_view name : names_read(inner)) note(name);
    }
    for (const ValueInfo& output : graph->outputs) note(output.name);
  }
  return names;
}

}  // namespace

Functions::Functions(const ModelProto& model) {
  for (const FunctionProto& function : model.functions) {
    by_name_[{function.domain, function.name, function.overload}] = &function;
  }
}

const FunctionProto* Functions::find(const NodeProto& node) const {
  const auto found = by_name_.find({node.domain, node.op_type, node.overload});
  return found != by_name_.end() ? found->second : nullptr;
}

void require_supported(const ModelProto& model, const Functions& functions) {
  Survey survey(functions);
  survey.walk(model.graph, 0);
  survey.report();
}

std::vector<const NodeProto*> in_running_order(const GraphProto& graph) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& output : graph.nodes[i].outputs) {
      if (!output.empty()) producers.try_emplace(output, i);
    }
  }
  enum class State : uint8_t { Unseen, Waiting, Placed };
  std::vector<State> states(graph.nodes.size());
  std::vector<const NodeProto*> order;
  std::vector<std::pair<size_t, std::vector<std::string_view>>> waiting;
  const auto reach = [&](size_t node) {
    if (states[node] != State::Unseen) return;
    states[node] = State::Waiting;
    waiting.emplace_back(node, names_read(graph.nodes[node]));
  };
  for (size_t root = 0; root < graph.nodes.size(); ++root) {
    reach(root);
    while (!waiting.empty()) {
      auto& [node, names] = waiting.back();
      if (names.empty()) {
        states[node] = State::Placed;
        order.push_back(&graph.nodes[node]);
        waiting.pop_back();
        continue;
      }
      const auto producer = producers.find(names.back());
      names.pop_back();
      if (producer == producers.end()) continue;
      if (states[producer->second] == State::Waiting) {
        fail("the graph has a cycle: '{}' is computed from itself, through node '{}'",
             producer->first, display_name(graph.nodes[node]));
      }
      reach(producer->second);
    }
  }
  return order;
}

std::string display_name(const NodeProto& node) {
  if (!node.name.empty()) return node.name;
  const auto output = std::find_if(node.outputs.begin(), node.outputs.end(),
                                   [](const std::string& name) { return !name.empty(); });
  return output != node.outputs.end() ? *output : node.op_type;
}

}  // namespace insitu::onnx
