#include "loops/dots.h"

#include <algorithm>

#include "loops/arithmetic.h"

namespace insitu::loops {
namespace {

using tile::Dot;

/// Whether even the lanes that are not real lie in the tensor, as they do in a padded panel.
bool all_lanes_within(const Scalar& load, const Indices& shape, const Point& point) {
  for (size_t d = 0; d < shape.size(); ++d) {
    Index index = point.resolve(load->indices[d]);
    if (index.uses(point.lanes.lane) && !provably_less(index, shape[d])) return false;
  }
  return load->source.kind == Source::Kind::Operand;
}

}  // namespace

DotWriter::DotWriter(Evaluator& evaluator, TaskScope& scope, Dot dot, Scalar sum)
    : evaluator_(evaluator),
      scope_(scope),
      writer_(scope.frame.writer()),
      dot_(dot),
      sum_(std::move(sum)) {}

Point DotWriter::at_field(const Point& point, int64_t field) const {
  return point.with({sum_->indices.back()}, {field});
}

bool DotWriter::suits(const Point& point) {
  if (point.lanes.count == 1 || !tile::can_multiply(dot_, sum_)) return false;
  return std::ranges::all_of(find_unconditional(ScalarOp::Load, sum_->args[0]),
                             [&](const Scalar& load) {
                               Location first = evaluator_.location(load, at_field(point, 0));
                               for (int64_t field = 1; field < tile::fields_of(dot_); ++field) {
                                 if (!evaluator_.location(load, at_field(point, field))
                                          .follows(first, field * size_of(load.dtype())))
                                   return false;
                               }
                               return true;
                             });
}

Register DotWriter::read_fields(const Scalar& load, const Point& point) {
  auto fields = static_cast<int32_t>(tile::fields_of(dot_));
  Buffer buffer = scope_.buffers.at(load->source);
  buffer.type.dtype = fields * size_of(load.dtype()) == 4 ? DType::I32 : DType::I16;
  Lanes lanes = point.lanes;
  // Few CPUs can mask a load of 16-bit lanes.
  if (lanes.mask && all_lanes_within(load, buffer.type.shape, point)) lanes.mask = {};
  Register packed = read(scope_.frame, buffer, evaluator_.location(load, point), lanes,
                         load->source != scope_.written);
  return writer_.pure(Op::Bitcast, {register_dtype(load.dtype()), packed.type.lanes * fields},
                      {packed});
}

Register DotWriter::evaluate_fields(const Scalar& node, Point& point) {
  if (node->op == ScalarOp::Load) return read_fields(node, point);
  Register fields = evaluate_fields(node->args[0], point);
  if (node->op == ScalarOp::Cast) return writer_.convert(node.dtype(), fields);
  if (node->op == ScalarOp::Or) {
    auto count = static_cast<int32_t>(tile::fields_of(dot_));
    // One of the two may be the same word in every lane.
    auto in_words = [&](Register bytes) {
      Type type{count == 2 ? DType::I16 : DType::I32, bytes.type.lanes / count};
      return writer_.pure(Op::Bitcast, type, {bytes});
    };
    Register both =
        writer_.apply(Op::Or, {in_words(fields), in_words(evaluate_fields(node->args[1], point))});
    return writer_.pure(Op::Bitcast, {fields.type.dtype, both.type.lanes * count}, {both});
  }
  return lower_operation(node->op, node.dtype(),
                         {fields, evaluator_.evaluate(node->args[1], point)});
}

Register DotWriter::words(const Scalar& factor, Point& point) {
  auto count = static_cast<int32_t>(tile::fields_of(dot_));
  Register fields = evaluate_fields(factor->args[0], point);
  if (size_of(fields.type.dtype) * count != 4)
    fields = writer_.convert(count == 2 ? DType::I16 : DType::I8, fields);
  Register packed = writer_.pure(Op::Bitcast, {DType::I32, fields.type.lanes / count}, {fields});
  return writer_.widen(packed, point.lanes.count);
}

Register DotWriter::apply(Dot dot, Register so_far, Register a, Register b) {
  return writer_.pure(Op::Dot, so_far.type, {so_far, a, b}, static_cast<int64_t>(dot));
}

Register DotWriter::add(Register so_far, const Point& point) {
  Point first = at_field(point, 0);
  std::vector<Scalar> factors = sum_->args[0]->args;
  // The unsigned factor goes first.
  if ((dot_ == Dot::MixedBytes || dot_ == Dot::SmallBytes) &&
      !(value_range(factors[0])->fits(DType::U8) && value_range(factors[1])->fits(DType::I8)))
    std::swap(factors[0], factors[1]);
  Register a = words(factors[0], first);
  Register b = words(factors[1], first);
  if (dot_ != Dot::SmallBytes || tile::sums_in_shorts(sum_)) return apply(dot_, so_far, a, b);
  Register halves = apply(dot_, writer_.constant(so_far.type, 0), a, b);
  return apply(Dot::Shorts, so_far, halves, writer_.constant(so_far.type, 0x10001));
}

Register DotWriter::finish(Register so_far) {
  if (dot_ != Dot::SmallBytes || !tile::sums_in_shorts(sum_)) return so_far;
  return apply(Dot::Shorts, writer_.constant(so_far.type, 0), so_far,
               writer_.constant(so_far.type, 0x10001));
}

}  // namespace insitu::loops
