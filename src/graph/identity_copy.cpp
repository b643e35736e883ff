#include "graph/identity_copy.h"

namespace insitu {

bool same_position(const Index& a, const Index& b) {
  return substitute(a - b, [](const Index& variable) {
           return variable.is_axis() && variable.extent() == 1 ? std::optional(Index(0))
                                                               : std::nullopt;
         }) == 0;
}

bool is_identity_copy(const Node& node, const Piece& piece, ValueId operand) {
  const Scalar& body = piece.body;
  if (body->op != ScalarOp::Load || body->source.kind != Source::Kind::Operand) return false;
  const Indices strides = row_major_strides(node.kernel()->result.shape);
  return node.operands[static_cast<size_t>(body->source.number)] == operand &&
         same_position(dot(body->indices, strides), dot(piece.write, strides));
}

}  // namespace insitu
