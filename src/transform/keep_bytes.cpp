#include <algorithm>
#include <map>

#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

constexpr size_t kMostDequantizingNodes = 8;

/// Whether it widens one tensor of bytes, with constants alone, and in a few operations.
bool dequantizes(const Editor& editor, const Node& node) {
  const Piece* piece = plain_piece(node);
  if (piece == nullptr || node.is_kept() || piece->body->op != ScalarOp::Mul ||
      count_nodes(piece->body) > kMostDequantizingNodes || contains(piece->body, ScalarOp::Reduce))
    return false;
  return node.operands.size() == 1 && !editor.is_constant(node.operands[0]) &&
         size_of(editor.type(node.operands[0]).dtype) == 1;
}

/// The load of the only value that a node reads, if it makes a byte of each element in its place.
Scalar quantized_load(const Editor& editor, const Node& node) {
  const Piece* piece = plain_piece(node);
  if (piece == nullptr || node.is_kept() || size_of(piece->body.dtype()) != 1 ||
      !contains(piece->body, ScalarOp::Round))
    return {};
  std::vector<Read> reads = reads_in(piece->body);
  if (reads.size() != 1 || reads[0].conditional || !reads[0].reduced.empty()) return {};
  const Scalar& load = reads[0].load;
  const Indices& shape = editor.type(value_read(load)).shape;
  bool is_in_place = load->op == ScalarOp::Load && shape == extents_of(piece->axes) &&
                     !contains(piece->body, ScalarOp::IndexValue);
  for (size_t d = 0; is_in_place && d < shape.size(); ++d)
    is_in_place = shape[d] == 1 || load->indices[d] == piece->axes[d];
  return is_in_place ? load : Scalar();
}

bool is_join(const Kernel& kernel) {
  bool only_reads_operands = true;
  for_each_body(kernel, [&](const Scalar& body) {
    visit(body, [&](const Scalar& node) {
      only_reads_operands = only_reads_operands && (!node->is_load() || reads_operand(node));
    });
  });
  return kernel.pieces.size() > 1 && only_reads_operands &&
         std::ranges::all_of(kernel.pieces, [](const Piece& piece) {
           return piece.lookups.empty() && piece.sequential.empty();
         });
}

}  // namespace

void keep_bytes(Graph& graph, const OptimizeOptions& /*options*/) {
  Editor editor(graph);
  std::map<ValueId, Piece> dequantized;
  std::map<ValueId, std::pair<Kernel, const std::vector<Node>*>> joins;
  editor.expand_kernels([&](Node& node, std::vector<Node>& before) {
    Kernel& kernel = *node.kernel();
    if (Scalar load = quantized_load(editor, node); load && editor.users(value_read(load)) == 1) {
      auto join = joins.find(value_read(load));
      if (join != joins.end() && join->second.second == &before) {
        Scalar body = kernel.pieces[0].body;
        kernel.pieces = join->second.first.pieces;
        for (Piece& piece : kernel.pieces) piece.body = replace_node(body, load, piece.body);
        editor.update_operands(node);
      }
    }
    for (ValueId operand : ValueIds(node.operands)) {
      if (!dequantized.contains(operand) || sums_products(kernel.pieces[0].body)) continue;
      inline_value(kernel, operand, dequantized.at(operand));
      editor.update_operands(node);
    }
    if (dequantizes(editor, node)) dequantized[node.results[0]] = kernel.pieces[0];
    if (is_join(kernel)) joins[node.results[0]] = {kernel, &before};
  });
  editor.finish();
}

}  // namespace insitu::passes
