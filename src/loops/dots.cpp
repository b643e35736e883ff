#include "loops/dots.h"

#include <algorithm>

#include "loops/arithmetic.h"

namespace insitu::loops {
namespace {

/// Whether even the lanes that are not real lie in the tensor, as they do in a padded panel.
bool all_lanes_within(const Scalar& load, const Indices& shape, const Point& point) {
  for (size_t d = 0; d < shape.size(); ++d) {
    Index index = point.resolve(load->indices[d]);
    if (index.uses(point.lanes.lane) && !provably_less(index, shape[d])) return false;
  }
  return load->source.kind == Source::Kind::Operand;
}

DType word_of(int64_t bytes) {
  return bytes == 2 ? DType::I16 : bytes == 4 ? DType::I32 : DType::I64;
}

}  // namespace

DotWriter::DotWriter(Evaluator& evaluator, TaskScope& scope, Scalar sum,
                     const std::vector<Point>& points)
    : evaluator_(evaluator),
      scope_(scope),
      writer_(scope.frame.writer()),
      sum_(std::move(sum)),
      dot_(dot_of(sum_)),
      type_{sum_.dtype(), dot_.rows == 1 ? points[0].lanes.count : dot_.rows * dot_.rows},
      widens_each_step_(dot_.sum == DType::I16 && !tile::sums_in_shorts(sum_)) {
  if (dot_.first != dot_.second) {
    is_data_first_ = value_range(data_factor(sum_))->fits(dot_.first) &&
                     value_range(shared_factor(sum_))->fits(dot_.second);
  }
  // The points that load the same vector of the shared factor can be rows of one instruction.
  std::vector<std::pair<Index, std::vector<size_t>>> groups;
  for (size_t i = 0; i < points.size(); ++i) {
    Index place = evaluator_.location(leading_load(shared_factor(sum_)), points[i]).bytes;
    auto open = std::ranges::find_if(groups, [&](const auto& group) {
      return group.second.size() < dot_.rows && group.first == place;
    });
    (open == groups.end() ? groups.emplace_back(place, 0) : *open).second.push_back(i);
  }
  for (const auto& [place, rows] : groups) {
    for (int64_t lane = 0; lane < points[0].lanes.count; lane += type_.lanes / dot_.rows)
      accumulators_.push_back({rows, lane, writer_.variable(writer_.constant(type_, 0))});
  }
}

Register DotWriter::read_fields(const Scalar& load, const Point& point) {
  const int64_t width = size_of(load.dtype());
  const DType word = word_of(dot_.depth * width);
  Buffer buffer = scope_.buffers.at(load->source);
  Lanes lanes = point.lanes;
  // Few CPUs can mask a load of 16-bit lanes.
  if (lanes.mask && all_lanes_within(load, buffer.type.shape, point)) lanes.mask = {};
  std::vector<Location> places;
  bool are_neighbours = true;
  for (int64_t field = 0; field < dot_.depth; ++field) {
    places.push_back(evaluator_.location(load, point.with({sum_->indices.back()}, {field})));
    are_neighbours = are_neighbours && places.back().follows(places[0], field * width);
  }
  auto fetch = [&](DType dtype, const Location& place) {
    buffer.type.dtype = dtype;
    return read(scope_.frame, buffer, place, lanes, load->source != scope_.written);
  };
  Register packed = are_neighbours ? fetch(word, places[0]) : writer_.constant({word}, 0);
  // The planner may have made the operand a view with other strides.
  for (int64_t field = 0; field < dot_.depth && !are_neighbours; ++field) {
    Register part =
        writer_.convert(word, fetch(width == 1 ? DType::U8 : DType::U16, places[field]));
    packed =
        packed | writer_.apply(Op::ShiftLeft, {part, writer_.constant({word}, 8 * width * field)});
  }
  return writer_.pure(Op::Bitcast, {register_dtype(load.dtype()), packed.type.lanes * dot_.depth},
                      {packed});
}

Register DotWriter::evaluate_fields(const Scalar& node, Point& point) {
  if (node->op == ScalarOp::Load) return read_fields(node, point);
  Register fields = evaluate_fields(node->args[0], point);
  if (node->op == ScalarOp::Cast) return writer_.convert(node.dtype(), fields);
  if (node->op == ScalarOp::Or) {
    // One of the two may be the same word in every lane.
    auto in_words = [&](Register bytes) {
      Type type{word_of(dot_.depth), bytes.type.lanes / dot_.depth};
      return writer_.pure(Op::Bitcast, type, {bytes});
    };
    Register both =
        writer_.apply(Op::Or, {in_words(fields), in_words(evaluate_fields(node->args[1], point))});
    return writer_.pure(Op::Bitcast, {fields.type.dtype, both.type.lanes * dot_.depth}, {both});
  }
  return lower_operation(node->op, node.dtype(),
                         {fields, evaluator_.evaluate(node->args[1], point)});
}

Register DotWriter::words(const Scalar& factor, const Point& point) {
  Point inner = point;
  Register fields = evaluate_fields(factor->args[0], inner);
  if (size_of(fields.type.dtype) != size_of(dot_.first))
    fields = writer_.convert(dot_.first, fields);
  return writer_.pure(Op::Bitcast, {word_of(dot_.word_bytes()), fields.type.lanes / dot_.depth},
                      {fields});
}

Register DotWriter::apply(Dot dot, Register so_far, Register a, Register b) {
  return writer_.pure(Op::Dot, type_, {so_far, a, b}, dot.to_bits());
}

Register DotWriter::add_halves(Register so_far, Register halves) {
  return apply(kDotOfShorts, so_far, halves, writer_.constant(type_, 0x10001));
}

void DotWriter::add(const std::vector<Point>& points) {
  for (const auto& [rows, first_lane, variable] : accumulators_) {
    const Point& point = points[rows[0]];
    Register data = writer_.widen(words(data_factor(sum_), point), type_.lanes / dot_.rows);
    Register shared = writer_.widen(words(shared_factor(sum_), point), point.lanes.count);
    if (dot_.rows > 1) shared = writer_.pure(Op::Slice, data.type, {shared}, first_lane);
    // Where there are too few rows, the first one stands in for the others.
    for (int64_t row = 1; row < std::ssize(rows); ++row) {
      data =
          writer_.pure(Op::Insert, data.type,
                       {data, words(data_factor(sum_), points[rows[row]]), writer_.integer(row)});
    }
    if (!is_data_first_) std::swap(data, shared);
    Register so_far = writer_.load(type_, variable);
    writer_.store(widens_each_step_
                      ? add_halves(so_far, apply(dot_, writer_.constant(type_, 0), data, shared))
                      : apply(dot_, so_far, data, shared),
                  variable);
  }
}

void DotWriter::finish(std::vector<Point>& points) {
  for (const auto& [rows, first_lane, variable] : accumulators_) {
    Register sums = writer_.load(type_, variable);
    if (dot_.sum == DType::I16 && !widens_each_step_)
      sums = add_halves(writer_.constant(type_, 0), sums);
    for (int64_t row = 0; row < std::ssize(rows); ++row) {
      Point& point = points[rows[row]];
      Register& result = point.known[sum_.get()];
      if (first_lane == 0)
        result = dot_.rows == 1 ? sums : writer_.constant({type_.dtype, point.lanes.count}, 0);
      // A matrix of sums is row-major, with a row for each word of the first operand.
      for (int64_t column = 0; dot_.rows > 1 && column < dot_.rows; ++column) {
        int64_t place = is_data_first_ ? row * dot_.rows + column : column * dot_.rows + row;
        result = writer_.pure(Op::Insert, result.type,
                              {result, writer_.lane(sums, writer_.integer(place)),
                               writer_.integer(first_lane + column)});
      }
    }
  }
}

}  // namespace insitu::loops
