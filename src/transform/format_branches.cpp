#include "transform/format_branches.h"

#include <span>

namespace insitu {
namespace {

class FormatBrancher {
 public:
  FormatBrancher(Graph& graph, const std::map<ValueId, int64_t>& positions)
      : graph_(graph),
        positions_(positions),
        input_(graph.values.add({FormatTrial::kInput, {DType::U8, {FormatTrial::kMostProducts}}})) {
    graph.body.parameters.push_back(input_);
  }

  std::map<ValueId, ProductFormat> run() {
    branch_within(graph_.body);
    return std::move(formats_);
  }

 private:
  void branch_within(Block& block) {
    std::vector<Node> nodes;
    for (Node& node : block.nodes) {
      for (Block* inner : node.blocks()) branch_within(*inner);
      if (node.kernel() != nullptr && positions_.contains(node.results[0])) {
        append_chain(node, node.results[0], FormatTrial::kFormats, nodes);
      } else {
        nodes.push_back(std::move(node));
      }
    }
    block.nodes = std::move(nodes);
  }

  ValueId add_value(const Node& product, TensorType type) {
    const std::string& name = graph_.values[product.results[0]].name;
    return graph_.values.add(
        {fmt::format("{}.trial{}", name, graph_.values.size()), std::move(type)});
  }

  static Node defining(ValueId result, Node node) {
    node.results = {result};
    node.requested_destination.reset();
    return node;
  }

  /// Appends the nodes that give `result` in whichever of `formats` is asked for, or in float32.
  void append_chain(const Node& product, ValueId result, std::span<const ProductFormat> formats,
                    std::vector<Node>& nodes) {
    if (formats.empty()) return nodes.push_back(defining(result, product));
    const Scalar asked = load(Source::operand(0), DType::U8, {positions_.at(product.results[0])});
    const Scalar is_asked = equal(asked, integer(DType::U8, static_cast<int64_t>(formats[0])));
    Node test = defining(add_value(product, {DType::Bool, {}}), product);
    test.op = Kernel{.operands = {graph_.type(input_)},
                     .result = {DType::Bool, {}},
                     .pieces = {{.body = is_asked}}};
    test.operands = {input_};

    const ValueId narrow = add_value(product, product.kernel()->result);
    const ValueId other = add_value(product, product.kernel()->result);
    formats_[narrow] = formats[0];
    If branches{.then_block = {.nodes = {defining(narrow, product)}, .results = {narrow}},
                .else_block = {.results = {other}}};
    append_chain(product, other, formats.subspan(1), branches.else_block.nodes);
    Node choice = defining(result, product);
    choice.op = std::move(branches);
    choice.operands = test.results;
    nodes.push_back(std::move(test));
    nodes.push_back(std::move(choice));
  }

  Graph& graph_;
  const std::map<ValueId, int64_t>& positions_;
  ValueId input_;
  std::map<ValueId, ProductFormat> formats_;
};

}  // namespace

std::map<ValueId, ProductFormat> branch_on_formats(Graph& graph,
                                                   const std::map<ValueId, int64_t>& positions) {
  return FormatBrancher(graph, positions).run();
}

}  // namespace insitu
