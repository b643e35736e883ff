#include <algorithm>

#include "transform/demands.h"
#include "transform/passes.h"

namespace insitu::passes {

void skip_unread(Graph& graph, const OptimizeOptions& /*options*/) {
  // A size that comes from data may be bound after the value that would be cut by it.
  const auto is_known_first = [&](const Index& index) {
    return !index.uses_axes() && std::ranges::none_of(graph.symbols, [&](const Symbol& symbol) {
      return symbol.origin != Symbol::Origin::Input && index.uses(symbol.size);
    });
  };
  Indices slacks = {0};  // None of these is negative in a call that succeeds.
  for (const Node& node : graph.body.nodes) {
    const auto* require = std::get_if<Require>(&node.op);
    if (require != nullptr && is_known_first(require->right - require->left))
      slacks.push_back(require->right - require->left);
  }
  const auto is_nonnegative = [&](const Index& index) {
    return std::ranges::any_of(
        slacks, [&](const Index& slack) { return provably_nonnegative(index - slack); });
  };
  keep_demanded(graph, [&](ValueId /*value*/, const Index& position, const Index& extent) {
    return extent != 1 && is_known_first(position) && is_nonnegative(position) &&
           is_nonnegative(extent - 1 - position);
  });
}

}  // namespace insitu::passes
