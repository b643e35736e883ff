#include <algorithm>
#include <map>

#include "transform/demands.h"
#include "transform/passes.h"

namespace insitu::passes {

void crop(Graph& graph, const OptimizeOptions& /*options*/) {
  // A slice may be computed ahead of its readers only at a position that is known and in range.
  std::map<ValueId, Indices> bound_before;
  for_each_node(graph.body, [&](const Node& outer) {
    for (const Block* block : outer.blocks()) {
      Indices bound;
      for (const Node& node : block->nodes) {
        if (const auto* binding = std::get_if<BindSize>(&node.op)) bound.push_back(binding->size);
        if (node.kernel() != nullptr && !bound.empty()) bound_before[node.results[0]] = bound;
      }
    }
  });
  if (bound_before.empty()) return;
  keep_demanded(graph, [&](ValueId value, const Index& position, const Index& extent) {
    const auto bound = bound_before.find(value);
    return bound != bound_before.end() && std::ranges::count(bound->second, position) > 0 &&
           provably_less(position, extent);
  });
}

}  // namespace insitu::passes
