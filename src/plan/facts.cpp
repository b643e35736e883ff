#include "plan/facts.h"

#include <algorithm>

namespace insitu {
namespace {

bool has_lookup(const Kernel& kernel) {
  bool found = std::any_of(kernel.pieces.begin(), kernel.pieces.end(),
                           [](const Piece& piece) { return !piece.lookups.empty(); });
  for_each_body(kernel, [&](const Scalar& body) {
    visit(body, [&](const Scalar& scalar) { found |= scalar->op == ScalarOp::Lookup; });
  });
  return found;
}

/// A result or scratch whose size depends on data may be allocated only when its node is reached.
bool may_allocate(const Graph& graph, const Node& node, const SizeFacts& facts) {
  const auto is_late = [&](const Indices& extents) {
    return std::any_of(extents.begin(), extents.end(),
                       [&](const Index& extent) { return facts.depends_on_data(extent); });
  };
  const auto is_late_value = [&](ValueId value) { return is_late(graph.type(value).shape); };
  if (std::any_of(node.results.begin(), node.results.end(), is_late_value)) return true;
  const Kernel* kernel = node.kernel();
  if (kernel == nullptr) return false;
  return std::any_of(kernel->locals.begin(), kernel->locals.end(),
                     [&](const Stage& stage) { return is_late(extents_of(stage.axes)); }) ||
         (!kernel->locals.empty() &&
          std::any_of(kernel->pieces.begin(), kernel->pieces.end(),
                      [&](const Piece& piece) { return is_late(extents_of(piece.axes)); }));
}

}  // namespace

bool can_fail(const Graph& graph, const Node& node, const SizeFacts& facts) {
  if (may_allocate(graph, node, facts)) return true;
  if (const Kernel* kernel = node.kernel()) return has_lookup(*kernel);
  if (const auto* require = std::get_if<Require>(&node.op)) {
    return facts.depends_on_data(require->left) || facts.depends_on_data(require->right);
  }
  bool fails = std::holds_alternative<BindSize>(node.op);
  for (const Block* block : node.blocks()) {
    for (const Node& inner : block->nodes) {
      fails = fails || std::holds_alternative<Require>(inner.op) || can_fail(graph, inner, facts);
    }
  }
  return fails;
}

Indices capacity_of(const TensorType& type) {
  Indices capacity = type.shape;
  for (Index& extent : capacity) {
    if (!extent.is_size()) continue;
    if (auto bound = extent.as_atom()->at_most) extent = *bound;
  }
  return capacity;
}

}  // namespace insitu
