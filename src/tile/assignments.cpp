#include "tile/assignments.h"

#include <algorithm>

namespace insitu::tile {
namespace {

Scalar with_reduction(const Scalar& body, const Scalar& replacement) {
  return body->op == ScalarOp::Reduce ? replacement : max(replacement, body->args[1]);
}

Assignment over_window(const Schedule& schedule, size_t piece, size_t stage, size_t shaped_like,
                       const Scalar& body, const LoopNest& nest) {
  const Indices& axes = schedule.kernel.locals[shaped_like].axes;
  return {Source::local(stage),
          {axes, axes, body},
          schedule.pieces[piece].buffers[shaped_like]->window,
          bounds_of(axes),
          &nest};
}

}  // namespace

Range Assignment::points_along(size_t axis) const {
  const auto& [origin, extent] = box[axis];
  const auto& [low, high] = bounds[axis];
  Index first = max(origin, low);
  // Kept as a minimum of differences, so that it is a constant wherever the range fits.
  return {first, first == origin ? min(extent, high - first) : min(origin + extent, high) - first};
}

std::vector<Assignment> assignments_of(const Schedule& schedule, size_t piece,
                                       const Compute& compute) {
  std::vector<Assignment> assignments;
  for (const Leaf& leaf : compute.leaves) {
    Piece part = schedule.kernel.pieces[piece];
    if (compute.destination != Source::result()) {
      const Stage& stage = schedule.kernel.locals[compute.destination.number];
      part = {stage.axes, stage.axes, stage.body};
    }
    if (leaf.side != Leaf::Side::Either)
      part.body = Scalar(part.body->args[leaf.side == Leaf::Side::Inside ? 1 : 2]);
    assignments.push_back({compute.destination, part, compute.box, leaf.bounds, &leaf.nest});
  }
  return assignments;
}

Assignment start_of(const Schedule& schedule, size_t piece, const Accumulate& accumulate) {
  const Scalar& body = schedule.kernel.locals[accumulate.stage].body;
  Scalar empty = identity(accumulable_reduction(body)->reducer, body.dtype());
  return over_window(schedule, piece, accumulate.stage, accumulate.stage,
                     with_reduction(body, empty), accumulate.sweep);
}

std::vector<Assignment> assignments_of(const Schedule& schedule, size_t piece,
                                       const Accumulate& accumulate, const ChunkLoop& loop) {
  const Stage& stage = schedule.kernel.locals[accumulate.stage];
  auto element = [&](size_t number) {
    return load(Source::local(number), stage.body.dtype(), stage.axes);
  };
  auto assign = [&](size_t number, const Scalar& body, const LoopNest& nest) {
    return over_window(schedule, piece, number, accumulate.stage, body, nest);
  };
  ScalarNode chunk = *accumulable_reduction(stage.body);
  Index step = Index::axis(loop.length());
  chunk.args[0] = substitute(chunk.args[0], {chunk.indices[accumulate.axis]},
                             {loop.counter * loop.size + step});
  chunk.indices[accumulate.axis] = step;
  Scalar so_far = element(accumulate.stage);
  Scalar next =
      binary(chunk.reducer, Scalar(chunk), accumulate.scale ? so_far * accumulate.scale : so_far);
  Assignment update = assign(accumulate.stage, next, accumulate.nest);
  if (!accumulate.correction) return {update};
  size_t correction = *accumulate.correction;
  Scalar shrinkage = unary(ScalarOp::Exp, element(correction) - so_far);
  return {assign(correction, so_far, accumulate.sweep), update,
          assign(correction, shrinkage, accumulate.sweep)};
}

Scalar accumulable_reduction(const Scalar& body) {
  if (body->op == ScalarOp::Reduce) return body;
  bool is_floored = body->op == ScalarOp::Max && body->args[1]->op == ScalarOp::Constant &&
                    body->args[0]->op == ScalarOp::Reduce &&
                    body->args[0]->reducer == ScalarOp::Max;
  return is_floored ? body->args[0] : Scalar();
}

std::vector<Bounds> bounds_of(const Indices& axes) {
  std::vector<Bounds> bounds;
  for (const Index& axis : axes) bounds.push_back({0, axis.extent()});
  return bounds;
}

}  // namespace insitu::tile
