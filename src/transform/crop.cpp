#include <map>

#include "transform/demands.h"
#include "transform/passes.h"

namespace insitu::passes {

void crop(Graph& graph, const OptimizeOptions& /*options*/) {
  // A slice may be computed ahead of its readers only at a position that is known and in range.
  std::map<ValueId, std::pair<const Block*, size_t>> definitions;
  std::map<Index, std::pair<const Block*, size_t>> bindings;
  const auto study = [&](const Block& block) {
    for (size_t i = 0; i < block.nodes.size(); ++i) {
      const Node& node = block.nodes[i];
      if (const auto* binding = std::get_if<BindSize>(&node.op))
        bindings[binding->size] = {&block, i};
      if (node.kernel() != nullptr) definitions[node.results[0]] = {&block, i};
    }
  };
  study(graph.body);
  for_each_node(graph.body, [&](const Node& node) {
    for (const Block* block : node.blocks()) study(*block);
  });
  if (bindings.empty()) return;
  keep_demanded(graph, [&](ValueId value, const Index& position, const Index& extent) {
    const auto bound = bindings.find(position);
    const auto& [block, place] = definitions.at(value);
    return bound != bindings.end() && bound->second.first == block &&
           bound->second.second < place && provably_less(position, extent);
  });
}

}  // namespace insitu::passes
