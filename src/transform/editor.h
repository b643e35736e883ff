#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"

namespace insitu {

/// A graph in the form that passes rewrite: each load names its value by ValueId, so that an
/// expression means the same in any kernel. `finish` puts the graph back in its usual form.
class Editor {
 public:
  explicit Editor(Graph& graph);
  /// Also drops the nodes and constants that nothing needs.
  void finish();

  Graph& graph() { return graph_; }
  const Graph& graph() const { return graph_; }
  const TensorType& type(ValueId value) const { return graph_.type(value); }
  bool is_constant(ValueId value) const { return graph_.values[value].constant.has_value(); }
  int64_t typical(const Index& size) const { return graph_.typical(size); }

  /// How many nodes and blocks use the value.
  int users(ValueId value) const { return users_[value]; }
  /// Whether something sees the value whole, and not only element by element through loads.
  bool is_pinned(ValueId value) const { return pinned_[value]; }
  /// Call it for each new use by a block, or by a node that is no kernel.
  void pin(ValueId value);
  /// Call it after changing a kernel's loads.
  void update_operands(Node& node);
  /// Empties a node whose result is no longer used, or has become a constant.
  void retire(Node& node);

  ValueId add_value(const std::string& name, TensorType type, std::optional<Tensor> constant = {});
  /// Marks a value whose elements are no longer arranged as the user's program has them.
  void add_suffix(ValueId value, const std::string& suffix);
  /// A node that defines a new value, named and placed after `origin`.
  Node make_node(const Node& origin, const std::string& suffix, TensorType type,
                 std::vector<Piece> pieces);
  Node make_node(const Node& origin, const std::string& suffix, const Indices& axes,
                 const Scalar& body);
  Scalar at(ValueId value, Indices indices) const;

  /// Calls `rewriter` on each kernel node in order. The nodes that it appends go before that node.
  void expand_kernels(const std::function<void(Node&, std::vector<Node>& before)>& rewriter);
  /// The node's kernel with its loads numbered by position in `node.operands`.
  Kernel closed(const Node& node) const;

 private:
  std::string unique_name(const std::string& name);
  void sweep(Block& block);

  Graph& graph_;
  IdVector<ValueId, int> users_;
  IdVector<ValueId, bool> pinned_;
  std::unordered_set<std::string> names_;
};

/// The value that a load of an operand reads.
inline ValueId value_read(const Scalar& load) { return ValueId{load->source.number}; }
inline bool reads_operand(const Scalar& node) {
  return node->is_load() && node->source.kind == Source::Kind::Operand;
}
Scalar with_source(const Scalar& load, Source source);

/// The only piece of a node's kernel, if that kernel is plain and has no stages; otherwise null.
const Piece* plain_piece(const Node& node);

}  // namespace insitu
