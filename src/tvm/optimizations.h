#pragma once

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"

/// What TVM's passes may do to a program, because they take each call in it to be pure.
namespace insitu::tvm {

/// The values that follow from constants and sizes alone.
IdVector<ValueId, bool> foldable_values(const Graph& graph);

/// The values that TVM may fold to constants, or merge with an equal computation.
IdVector<ValueId, bool> foldable_or_mergeable(const Graph& graph);

/// FuseOps runs calls in any order in which each has its arguments, whatever the text's order.
class Dependences {
 public:
  explicit Dependences(const Graph& graph);

  /// Whether a result of the program depends on the node, or it writes in place.
  bool matters(const Node& node) const { return needed_.contains(&node); }

  /// The first of `earlier` that `node` does not depend on, or null.
  const Node* first_unordered(const std::vector<const Node*>& earlier, const Node& node) const;

 private:
  /// The nodes that these values depend on, but for those that end before the position `since`.
  std::unordered_set<const Node*> ancestors(ValueIds pending, size_t since) const;

  IdVector<ValueId, const Node*> definitions_;
  std::unordered_map<const Node*, size_t> ends_;  ///< The position of the last node within each.
  std::unordered_set<const Node*> needed_;
};

}  // namespace insitu::tvm
