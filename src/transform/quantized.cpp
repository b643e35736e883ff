#include "transform/quantized.h"

#include <algorithm>
#include <cstring>

#include "kernel/ranges.h"
#include "transform/expressions.h"

namespace insitu {
namespace {

/// No longer formula is a mere decoding, and a chain of such would be slow to write out.
constexpr size_t kMostDecodingNodes = 96;

bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }

/// Each load of a constant whose elements are all equal, as that number.
Scalar with_uniform_constants(Editor& editor, const Scalar& x) {
  return rewrite(x, [&](const Scalar& node) {
    if (node->op != ScalarOp::Load || !editor.is_constant(value_read(node)))
      return simplify_node(node);
    const Tensor& tensor = *editor.graph().values[value_read(node)].constant;
    int64_t width = size_of(tensor.dtype);
    if (tensor.byte_count() == 0 || tensor.dtype == DType::Bool ||
        std::memcmp(tensor.data, tensor.data + width, tensor.byte_count() - width) != 0)
      return node;
    uint64_t bits = 0;
    std::memcpy(&bits, tensor.data, width);
    return constant_bits(tensor.dtype, bits);
  });
}

/// Without the conversions that change no value.
Scalar narrowest(const Scalar& x) {
  auto range = x->op == ScalarOp::Cast ? value_range(x->args[0]) : std::nullopt;
  bool is_exact = range && range->fits_byte() && (is_float(x.dtype()) || range->fits(x.dtype()));
  return is_exact ? narrowest(x->args[0]) : x;
}

}  // namespace

Scalar through_padding(const Scalar& x, const std::function<Scalar(const Scalar&)>& function) {
  if (x->op != ScalarOp::Guard || x->args[2]->op != ScalarOp::Constant) return function(x);
  return guard(x->args[0], function(x->args[1]), rewrite(function(x->args[2]), simplify_node));
}

Quantized Quantized::at(const Indices& axes, const Indices& indices) const {
  auto placed = [&](const Scalar& x) {
    return x ? rewrite(substitute(x, axes, indices), simplify_node) : x;
  };
  return {placed(code), placed(zero), placed(scale), placed(offset)};
}

Quantized Quantized::shifted(int64_t amount) const {
  if (amount == 0) return *this;
  auto less_amount = [&](const Scalar& x) {
    Scalar wide = is_float(x.dtype()) ? x : cast(DType::I32, x);
    return rewrite(wide - integer(wide.dtype(), -amount), simplify_node);
  };
  return {through_padding(code, less_amount), less_amount(zero), scale, offset};
}

void Decoder::learn(const Node& node) {
  const Piece* piece = plain_piece(node);
  if (piece == nullptr || node.is_kept() || contains(piece->body, ScalarOp::Reduce) ||
      contains(piece->body, ScalarOp::Lookup) || contains(piece->body, ScalarOp::LoadBytes))
    return;
  Definition definition{
      *piece,
      !node.operands.empty() && editor_.type(node.results[0]).byte_count().is_constant() &&
          std::ranges::all_of(node.operands, [&](ValueId operand) { return is_weight(operand); })};
  if (definition.is_weight) definition.piece.body = expand_weights(piece->body);
  if (count_nodes(definition.piece.body) <= kMostDecodingNodes)
    definitions_[node.results[0]] = std::move(definition);
}

bool Decoder::is_weight(ValueId value) const {
  auto found = definitions_.find(value);
  return editor_.is_constant(value) || (found != definitions_.end() && found->second.is_weight);
}

const Decoder::Definition* Decoder::definition_of(const Scalar& load) const {
  if (load->op != ScalarOp::Load || !reads_operand(load)) return nullptr;
  auto found = definitions_.find(value_read(load));
  return found == definitions_.end() ? nullptr : &found->second;
}

Scalar Decoder::expand_weights(const Scalar& x) const {
  return rewrite(x, [&](const Scalar& node) {
    const Definition* found = definition_of(node);
    return found != nullptr && found->is_weight
               ? substitute(found->piece.body, found->piece.axes, node->indices)
               : node;
  });
}

std::optional<Quantized> Decoder::decode(const Scalar& x) const {
  if (x.dtype() == DType::F64) return std::nullopt;
  const Definition* found = definition_of(x);
  if (found != nullptr && (found->is_weight || !is_byte(x.dtype()))) {
    // Its own axes are decoded, where a padding's condition is still plain.
    auto inner = decode(found->piece.body);
    return inner ? std::optional(inner->at(found->piece.axes, x->indices)) : std::nullopt;
  }
  Scalar narrow = narrowest(x);
  if (narrow.get() != x.get()) return decode(narrow);
  if (x->op == ScalarOp::Guard) return decode_padding(x);
  if (x->op == ScalarOp::Mul) return decode_product(x);
  if (x->op == ScalarOp::Sub && size_of(x.dtype()) > 1) return decode_difference(x);
  // Narrow floats are only stored, and computed with as float32.
  if (x->op == ScalarOp::Cast && is_float(x.dtype())) return decode(x->args[0]);
  auto range = value_range(x);
  if (!is_integer(x.dtype()) || !range || !range->fits_byte() || reads_in(x).empty())
    return std::nullopt;
  return Quantized{x, integer(DType::I32, 0)};
}

std::optional<Quantized> Decoder::decode_with_offset(const Scalar& x) const {
  Scalar element = expand_weights(x);
  if (element->op != ScalarOp::Sub || element.dtype() != DType::F32) return std::nullopt;
  auto found = decode(element->args[0]);
  if (!found || !found->scale) return std::nullopt;
  found->offset = element->args[1];
  return found;
}

std::optional<Quantized> Decoder::decode_padding(const Scalar& x) const {
  const Scalar& condition = x->args[0];
  if (x->args[2]->op != ScalarOp::Constant || x->args[2]->bits != 0 || !reads_in(condition).empty())
    return std::nullopt;
  auto inside = decode(x->args[1]);
  auto zeros = inside ? value_range(inside->zero) : std::nullopt;
  if (!zeros) return std::nullopt;
  // The zero point and the scale are read in the padding too.
  Indices axes;
  visit(condition, [&](const Scalar& node) {
    for (const Index& index : node->indices) collect_axes(index, axes);
  });
  for (const Scalar& part : {inside->zero, inside->scale}) {
    if (part && (!axes_used_by(part, axes).empty() || (axes.empty() && !reads_in(part).empty())))
      return std::nullopt;
  }
  DType dtype = inside->code.dtype();
  if (!is_byte(dtype)) dtype = value_range(inside->code)->fits(DType::U8) ? DType::U8 : DType::I8;
  if (!zeros->fits(dtype)) return std::nullopt;
  inside->code = simplify_node(guard(condition, cast(dtype, inside->code),
                                     rewrite(cast(dtype, inside->zero), simplify_node)));
  return inside;
}

std::optional<Quantized> Decoder::decode_product(const Scalar& x) const {
  for (size_t side = 0; side < 2 && is_float(x.dtype()); ++side) {
    auto found = decode(x->args[side]);
    if (!found) continue;
    Scalar factor = with_uniform_constants(editor_, cast(DType::F32, x->args[1 - side]));
    found->scale = found->scale ? found->scale * factor : factor;
    return found;
  }
  return std::nullopt;
}

std::optional<Quantized> Decoder::decode_difference(const Scalar& x) const {
  auto found = decode(x->args[0]);
  if (!found || found->scale || found->zero->op != ScalarOp::Constant || found->zero->bits != 0)
    return std::nullopt;
  Scalar zero = with_uniform_constants(editor_, narrowest(x->args[1]));
  auto range = value_range(zero);
  bool is_whole = range && range->fits_byte();
  // An integer difference that could wrap is no such number.
  if (!is_float(x.dtype()) && !(is_whole && is_signed_integer(x.dtype()))) return std::nullopt;
  found->zero = simplify_node(cast(is_whole ? DType::I32 : DType::F32, zero));
  return found;
}

}  // namespace insitu
