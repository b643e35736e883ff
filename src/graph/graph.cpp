#include "graph/graph.h"

#include <algorithm>

namespace insitu {

std::vector<Block*> Node::blocks() {
  if (auto* branch = std::get_if<If>(&op)) return {&branch->then_block, &branch->else_block};
  if (auto* loop = std::get_if<Loop>(&op)) return {&loop->body};
  return {};
}

void Node::add_sources_of(const Node& producer) {
  std::vector<std::string> all = producer.sources;
  for (std::string& source : sources) {
    if (std::find(all.begin(), all.end(), source) == all.end()) all.push_back(std::move(source));
  }
  sources = std::move(all);
}

std::vector<const Block*> Node::blocks() const {
  if (const auto* branch = std::get_if<If>(&op)) return {&branch->then_block, &branch->else_block};
  if (const auto* loop = std::get_if<Loop>(&op)) return {&loop->body};
  return {};
}

int64_t Graph::typical(const Index& size) const {
  return evaluate(size, [&](const AtomNode& variable) {
    auto symbol = std::find_if(symbols.begin(), symbols.end(), [&](const Symbol& each) {
      return each.size.name() == variable.name;
    });
    ensure(symbol != symbols.end(), "a size is one of the graph's symbols");
    return symbol->typical;
  });
}

void for_each_node(const Block& block, const std::function<void(const Node&)>& visitor) {
  for (const Node& node : block.nodes) {
    visitor(node);
    for (const Block* inner : node.blocks()) for_each_node(*inner, visitor);
  }
}

void for_each_node(Block& block, const std::function<void(Node&)>& visitor) {
  for (Node& node : block.nodes) {
    visitor(node);
    for (Block* inner : node.blocks()) for_each_node(*inner, visitor);
  }
}

}  // namespace insitu
