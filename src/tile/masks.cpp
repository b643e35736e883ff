#include "tile/masks.h"

#include "support/error.h"

namespace insitu::tile {
namespace {

/// So far below the maximum, a power is 0 whatever the score was before its mask.
constexpr double kMaskDistance = 1e37;

bool is_stage_load(const Scalar& node) {
  return node->op == ScalarOp::Load && node->source.kind == Source::Kind::Local;
}

/// Whether it can be worked out before any stage, quickly and with no chance of failing.
bool is_known_early(const Scalar& x) {
  bool is_early = true;
  visit(x, [&](const Scalar& node) {
    is_early = is_early && node->op != ScalarOp::Reduce && node->op != ScalarOp::Lookup &&
               (!node->is_load() || node->source.kind == Source::Kind::Operand);
  });
  return is_early;
}

/// The score, with 0 in place of each part that is not known early.
Scalar mask_of(const Scalar& score) {
  if (is_known_early(score)) return score;
  const std::vector<Scalar>& args = score->args;
  if (score->op == ScalarOp::Select && is_known_early(args[0]))
    return select(args[0], mask_of(args[1]), mask_of(args[2]));
  if (score->op != ScalarOp::Add) return number(score.dtype(), 0);
  const Scalar left = mask_of(args[0]);
  const Scalar right = mask_of(args[1]);
  return left->op == ScalarOp::Constant && left->bits == 0 ? right : left + right;
}

const Scalar& power_of(const Scalar& powers) {
  return powers->op == ScalarOp::Mul ? powers->args[0] : powers;
}

}  // namespace

Scalar subtracted_maximum(const Scalar& powers) {
  const Scalar& power = power_of(powers);
  if ((power->op != ScalarOp::Exp && power->op != ScalarOp::RoughExp) ||
      power->args[0]->op != ScalarOp::Sub || !is_stage_load(power->args[0]->args[1]))
    return {};
  return power->args[0]->args[1];
}

Scalar score_of(const Scalar& powers) { return power_of(powers)->args[0]->args[0]; }

Scalar is_masked(const Kernel& kernel, size_t powers) {
  const Scalar& body = kernel.locals.at(powers).body;
  const Scalar maximum = subtracted_maximum(body);
  if (!maximum || size_of(maximum.dtype()) < 4 || !is_stage_load(score_of(body))) return {};
  const Stage& scores = kernel.locals[score_of(body)->source.number];
  const Scalar mask = mask_of(substitute(scores.body, scores.axes, score_of(body)->indices));
  if (!sums_products(scores.body) || mask->op == ScalarOp::Constant) return {};
  return less(mask + number(mask.dtype(), kMaskDistance), maximum);
}

Assignment mask_test(const Schedule& schedule, size_t piece, const ChunkLoop& loop) {
  const size_t powers = loop.skip->powers;
  const Indices& axes = schedule.kernel.locals[powers].axes;
  const Scalar test = is_masked(schedule.kernel, powers);
  ensure(static_cast<bool>(test), "a chunk is skipped only for a mask");
  return {Source::local(powers),
          {axes, axes, test},
          schedule.pieces[piece].buffers[powers]->window,
          bounds_of(axes)};
}

}  // namespace insitu::tile
