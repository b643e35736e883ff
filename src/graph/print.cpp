#include "graph/graph.h"

namespace insitu {
namespace {

class GraphPrinter {
 public:
  explicit GraphPrinter(const Graph& graph) : graph_(graph) {}

  std::string print() {
    block("main", graph_.body, "");
    return text_;
  }

 private:
  std::string list(const ValueIds& values, bool typed) const {
    std::string text;
    for (ValueId id : values) {
      const Value& value = graph_.values[id];
      text += fmt::format("{}{}{}", text.empty() ? "" : ", ", value.constant ? "const " : "",
                          value.name);
      if (typed) text += ": " + to_string(value.type);
    }
    return text;
  }

  void block(const std::string& title, const Block& block, const std::string& indent) {
    text_ += fmt::format("{}{}({}):\n", indent, title, list(block.parameters, true));
    for (const Node& each : block.nodes) node(each, indent + "  ");
    text_ += fmt::format("{}  return {}\n", indent, list(block.results, false));
  }

  void node(const Node& node, const std::string& indent) {
    if (const auto* required = std::get_if<Require>(&node.op)) {
      text_ += fmt::format(
          "{}require {} {} {}\n", indent, to_string(required->left),
          required->relation == Require::Relation::Equal ? "==" : "<=", to_string(required->right));
      return;
    }
    const auto* bound = std::get_if<BindSize>(&node.op);
    text_ += fmt::format("{}{} = {}({})\n", indent,
                         bound != nullptr ? to_string(bound->size) : list(node.results, true),
                         node.label, list(node.operands, false));
    if (const Kernel* kernel = node.kernel()) {
      std::string lines = to_string(*kernel);
      for (size_t start = 0; start < lines.size();) {
        size_t end = lines.find('\n', start) + 1;
        text_ += indent + "  " + lines.substr(start, end - start);
        start = end;
      }
    } else if (const auto* branch = std::get_if<If>(&node.op)) {
      block("then", branch->then_block, indent + "  ");
      block("else", branch->else_block, indent + "  ");
    } else if (const auto* loop = std::get_if<Loop>(&node.op)) {
      block("trip " + to_string(loop->trip), loop->body, indent + "  ");
    }
  }

  const Graph& graph_;
  std::string text_;
};

}  // namespace

std::string to_string(const Graph& graph) { return GraphPrinter(graph).print(); }

}  // namespace insitu
