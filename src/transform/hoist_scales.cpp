#include <algorithm>
#include <map>

#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

/// Whether it is an input or an output, perhaps converted, which no producer can scale for free.
bool is_stored_anyway(Editor& editor, const Scalar& element) {
  if (is_scaled_cache(editor, element)) return true;
  const Scalar& load = element->op == ScalarOp::Cast ? element->args[0] : element;
  return load->op == ScalarOp::Load && reads_operand(load) &&
         (editor.is_pinned(value_read(load)) ||
          std::ranges::count(editor.graph().body.parameters, value_read(load)) > 0);
}

/// A sum of products with its factors' scales outside it, or any other node as it is.
Scalar with_scales_outside(const Scalar& sum, const std::map<ValueId, Piece>& scaled) {
  if (!is_sum_of_products(sum)) return sum;
  for (const Scalar& factor : sum->args[0]->args) {
    const bool is_load = factor->op == ScalarOp::Load && reads_operand(factor);
    const auto found = is_load ? scaled.find(value_read(factor)) : scaled.end();
    if (found == scaled.end()) continue;
    const Scalar product = substitute(found->second.body, found->second.axes, factor->indices);
    return with_scales_outside(replace_node(sum, factor, product->args[0]), scaled) *
           product->args[1];
  }
  return sum;
}

/// The same for the scale of a narrow cache's row, in a sum along that row.
Scalar with_row_scale_outside(const Editor& editor, const Scalar& sum) {
  if (sum->op != ScalarOp::Reduce || sum->reducer != ScalarOp::Add || !sum->args[0]->is_product())
    return sum;
  for (const Scalar& factor : sum->args[0]->args) {
    if (is_scaled_cache(editor, factor) && axes_used_by(factor->args[1], sum->indices).empty())
      return replace_node(sum, factor, factor->args[0]) * factor->args[1];
  }
  return sum;
}

}  // namespace

void hoist_scales(Graph& graph, const OptimizeOptions& /*options*/) {
  Editor editor(graph);
  std::map<ValueId, Piece> scaled;
  for_each_node(graph.body, [&](Node& node) {
    const Piece* piece = plain_piece(node);
    if (piece == nullptr) return;
    const Scalar& body = piece->body;
    if (body->op == ScalarOp::Mul && body.dtype() == DType::F32 &&
        body->args[1]->op == ScalarOp::Constant && is_stored_anyway(editor, body->args[0]) &&
        editor.users(node.results[0]) == 1 && !editor.is_pinned(node.results[0])) {
      // A scale far from 1 may be what keeps the sum within the range of floats.
      const double scale = decode_float(body->args[1]->bits, DType::F32);
      if (scale >= 1.0 / 256 && scale <= 256) scaled[node.results[0]] = *piece;
    } else if (std::ranges::any_of(node.operands, [&](ValueId x) { return scaled.contains(x); })) {
      rewrite_bodies(*node.kernel(),
                     [&](const Scalar& each) { return with_scales_outside(each, scaled); });
      editor.update_operands(node);
    }
    if (std::ranges::any_of(node.operands, [&](ValueId x) { return editor.is_pinned(x); })) {
      rewrite_bodies(*node.kernel(),
                     [&](const Scalar& each) { return with_row_scale_outside(editor, each); });
    }
  });
  editor.finish();
}

}  // namespace insitu::passes
