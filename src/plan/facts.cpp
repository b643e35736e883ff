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

}  // namespace

bool can_fail(const Node& node, const SizeFacts& facts) {
  if (const Kernel* kernel = node.kernel()) return has_lookup(*kernel);
  if (const auto* require = std::get_if<Require>(&node.op)) {
    return facts.depends_on_data(require->left) || facts.depends_on_data(require->right);
  }
  bool fails = std::holds_alternative<BindSize>(node.op);
  for (const Block* block : node.blocks()) {
    for (const Node& inner : block->nodes) {
      fails = fails || std::holds_alternative<Require>(inner.op) || can_fail(inner, facts);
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
