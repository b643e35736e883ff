#include "transform/editor.h"

#include <algorithm>

namespace insitu {
namespace {

void expand_block(Block& block, const std::function<void(Node&, std::vector<Node>&)>& rewriter) {
  std::vector<Node> nodes;
  for (Node& node : block.nodes) {
    for (Block* inner : node.blocks()) expand_block(*inner, rewriter);
    if (node.kernel() != nullptr && !node.results.empty()) rewriter(node, nodes);
    nodes.push_back(std::move(node));
  }
  block.nodes = std::move(nodes);
}

}  // namespace

Scalar with_source(const Scalar& load, Source source) {
  if (load->source == source) return load;
  ScalarNode changed = *load;
  changed.source = source;
  return Scalar(std::move(changed));
}

const Piece* plain_piece(const Node& node) {
  const Kernel* kernel = node.kernel();
  return kernel != nullptr && kernel->is_plain() && kernel->locals.empty() ? kernel->pieces.data()
                                                                           : nullptr;
}

Editor::Editor(Graph& graph)
    : graph_(graph), users_(graph.values.size()), pinned_(graph.values.size()) {
  auto pin_all = [&](const ValueIds& values) {
    for (ValueId value : values) pin(value);
  };
  pin_all(graph.body.results);
  for_each_node(graph.body, [&](Node& node) {
    for (const Block* inner : node.blocks()) pin_all(inner->results);
    if (node.kernel() == nullptr) {
      pin_all(node.operands);
      return;
    }
    rewrite_bodies(*node.kernel(), [&](const Scalar& each) {
      if (!reads_operand(each)) return each;
      return with_source(each, Source::operand(node.operands[each->source.number].number));
    });
    node.operands.clear();
    update_operands(node);
  });
}

void Editor::pin(ValueId value) {
  ++users_[value];
  pinned_[value] = true;
}

void Editor::update_operands(Node& node) {
  for (ValueId operand : node.operands) --users_[operand];
  node.operands.clear();
  std::unordered_set<int32_t> seen;
  for_each_body(*node.kernel(), [&](const Scalar& body) {
    visit(body, [&](const Scalar& each) {
      if (!reads_operand(each)) return;
      ValueId value = value_read(each);
      if (each->op == ScalarOp::LoadBytes) pinned_[value] = true;
      if (!seen.insert(value.number).second) return;
      node.operands.push_back(value);
      ++users_[value];
    });
  });
}

void Editor::retire(Node& node) {
  node.op = Kernel{};
  update_operands(node);
  node.results.clear();
}

std::string Editor::unique_name(const std::string& name) {
  if (names_.empty()) {
    for (const Value& value : graph_.values) names_.insert(value.name);
  }
  std::string unique = name;
  for (int number = 2; !names_.insert(unique).second; ++number)
    unique = name + std::to_string(number);
  return unique;
}

ValueId Editor::add_value(const std::string& name, TensorType type,
                          std::optional<Tensor> constant) {
  users_.add(0);
  pinned_.add(false);
  return graph_.values.add({unique_name(name), std::move(type), std::move(constant)});
}

void Editor::add_suffix(ValueId value, const std::string& suffix) {
  graph_.values[value].name = unique_name(graph_.values[value].name + "." + suffix);
}

Node Editor::make_node(const Node& origin, const std::string& suffix, TensorType type,
                       std::vector<Piece> pieces) {
  ValueId value = add_value(graph_.values[origin.results[0]].name + "." + suffix, type);
  Node node{.op = Kernel{.result = std::move(type), .pieces = std::move(pieces)},
            .results = {value},
            .label = origin.label,
            .place = origin.place,
            .sources = origin.sources};
  update_operands(node);
  return node;
}

Node Editor::make_node(const Node& origin, const std::string& suffix, const Indices& axes,
                       const Scalar& body) {
  return make_node(origin, suffix, {body.dtype(), extents_of(axes)}, {{axes, axes, body}});
}

Scalar Editor::at(ValueId value, Indices indices) const {
  return load(Source::operand(value.number), type(value).dtype, std::move(indices));
}

void Editor::expand_kernels(const std::function<void(Node&, std::vector<Node>&)>& rewriter) {
  expand_block(graph_.body, rewriter);
}

Kernel Editor::closed(const Node& node) const {
  Kernel kernel = *node.kernel();
  kernel.operands.clear();
  for (ValueId operand : node.operands) kernel.operands.push_back(type(operand));
  rewrite_bodies(kernel, [&](const Scalar& each) {
    if (!reads_operand(each)) return each;
    auto found = std::find(node.operands.begin(), node.operands.end(), value_read(each));
    return with_source(each, Source::operand(found - node.operands.begin()));
  });
  return kernel;
}

void Editor::sweep(Block& block) {
  for (auto node = block.nodes.rbegin(); node != block.nodes.rend(); ++node) {
    for (Block* inner : node->blocks()) sweep(*inner);
    bool is_pure = node->kernel() != nullptr || std::holds_alternative<BuiltinCall>(node->op);
    if (is_pure && (node->results.empty() || users_[node->results[0]] == 0)) retire(*node);
  }
  std::erase_if(block.nodes,
                [](const Node& node) { return node.kernel() != nullptr && node.results.empty(); });
}

void Editor::finish() {
  sweep(graph_.body);
  for_each_node(graph_.body, [&](Node& node) {
    if (node.kernel() != nullptr) node.op = closed(node);
  });
  for (ValueId value : graph_.values.ids()) {
    if (users_[value] == 0) graph_.values[value].constant.reset();
  }
}

}  // namespace insitu
