#include "kernel/kernel.h"

namespace insitu {

TensorType Kernel::type_of(Source source) const {
  auto number = static_cast<size_t>(source.number);
  if (source.kind == Source::Kind::Operand) return operands.at(number);
  return source.kind == Source::Kind::Local ? locals.at(number).type() : result;
}

bool Kernel::is_plain() const {
  if (pieces.size() != 1) return false;
  const Piece& piece = pieces.front();
  return piece.write == piece.axes && piece.sequential.empty() && piece.lookups.empty();
}

void for_each_body(const Kernel& kernel, const std::function<void(const Scalar&)>& visitor) {
  for (const Stage& stage : kernel.locals) visitor(stage.body);
  for (const Piece& piece : kernel.pieces) {
    for (const LookupAxis& found : piece.lookups) visitor(found.position);
    visitor(piece.body);
  }
}

void rewrite_bodies(Kernel& kernel, const std::function<Scalar(const Scalar&)>& rewriter) {
  for (Stage& stage : kernel.locals) stage.body = rewrite(stage.body, rewriter);
  for (Piece& piece : kernel.pieces) {
    for (LookupAxis& found : piece.lookups) found.position = rewrite(found.position, rewriter);
    piece.body = rewrite(piece.body, rewriter);
  }
}

Indices sizes_of(const Kernel& kernel) {
  Indices sizes;
  auto add = [&](const Indices& indices) {
    for (const Index& index : indices) {
      collect_sizes(index.is_axis() ? index.extent() : index, sizes);
    }
  };
  add(kernel.result.shape);
  for (const TensorType& operand : kernel.operands) add(operand.shape);
  for (const Stage& stage : kernel.locals) add(stage.axes);
  for (const Piece& piece : kernel.pieces) {
    add(piece.axes);
    add(piece.write);
    for (const LookupAxis& found : piece.lookups) add({found.axis});
  }
  for_each_body(kernel, [&](const Scalar& body) {
    visit(body, [&](const Scalar& node) { add(node->indices); });
  });
  return sizes;
}

Kernel copy_kernel(const TensorType& type) {
  Indices axes = make_axes(type.shape);
  Piece piece{.axes = axes, .write = axes, .body = load(Source::operand(0), type.dtype, axes)};
  return {.operands = {type}, .result = type, .pieces = {piece}};
}

}  // namespace insitu
