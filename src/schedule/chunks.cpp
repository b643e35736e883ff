#include "schedule/chunks.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "schedule/accesses.h"
#include "schedule/windows.h"
#include "support/arithmetic.h"
#include "tile/masks.h"

namespace insitu {
namespace {

using tile::subtracted_maximum;

/// A panel may take one part in this many of the private cache, and fewer rows than this use it too
/// briefly to care.
constexpr int64_t kPanelsInCache = 5;
constexpr int64_t kFewestRowsForBlocks = 32;
constexpr int64_t kMostRowsForShortChunks = 8;
constexpr int64_t kChunkMultiple = 16;

bool is_stage_load(const Scalar& node) {
  return node->op == ScalarOp::Load && node->source.kind == Source::Kind::Local;
}

/// The body's only reduction, if that is a sum of products which every point computes.
Scalar only_product(const Scalar& body) {
  std::vector<Scalar> sums;
  bool is_conditional = false;
  visit(body, [&](const Scalar& node) {
    if (node->op == ScalarOp::Reduce) sums.push_back(node);
    is_conditional = is_conditional || node->op == ScalarOp::Guard || node->op == ScalarOp::Lookup;
  });
  bool suits = sums.size() == 1 && !is_conditional && is_sum_of_products(sums[0]);
  return suits ? sums[0] : Scalar();
}

/// Adds the maximum and the totals, if a factor of the sum is the powers of a softmax along it.
bool join_softmax(const Kernel& kernel, Chunking& chunking) {
  Chunking::Reduction& sum = chunking.reductions.at(Source::result());
  auto runs_along = [&](const Scalar& reduction) {
    return reduction && reduction->indices.size() == 1 &&
           reduction->indices[0].extent() == chunking.total;
  };
  for (const Scalar& factor : sum.node->args[0]->args) {
    if (!is_stage_load(factor) || sum.node->indices.size() != 1) continue;
    Scalar subtracted = subtracted_maximum(kernel.locals[factor->source.number].body);
    if (!subtracted) continue;
    Scalar peak = tile::accumulable_reduction(kernel.locals[subtracted->source.number].body);
    // Only a maximum with a finite floor survives a chunk whose scores are all masked.
    if (!runs_along(peak) || peak.get() == kernel.locals[subtracted->source.number].body.get())
      continue;
    sum.power = factor;
    chunking.powers = factor->source.number;
    chunking.maximum = subtracted->source.number;
    chunking.reductions[subtracted->source] = {peak};
    for (size_t i = 0; i < kernel.locals.size(); ++i) {
      const Scalar& body = kernel.locals[i].body;
      if (body->op == ScalarOp::Reduce && body->reducer == ScalarOp::Add && runs_along(body) &&
          body->args[0]->op == ScalarOp::Load && body->args[0]->source == factor->source) {
        chunking.reductions[Source::local(i)] = {body, 0, body->args[0]};
      }
    }
    return true;
  }
  return false;
}

/// Whether the powers move with the chunks, and nothing else in the loop needs a finished sum.
bool can_run_along(const Kernel& kernel, const Chunking& chunking) {
  const Piece& piece = kernel.pieces[0];
  tile::Box whole;
  for (const Index& axis : piece.axes) whole.push_back({0, axis.extent()});
  Needs needs = infer_needs(kernel, piece, whole, {.chunking = &chunking});
  std::set<Source> late;
  bool possible = true;
  auto reads_late = [&](const Scalar& body, const Scalar& allowed) {
    bool found = false;
    visit(body, [&](const Scalar& node) {
      found |= node->is_load() && late.contains(node->source) && node.get() != allowed.get();
    });
    return found;
  };
  for (const auto& [source, need] : needs) {
    if (source.kind != Source::Kind::Local) continue;
    const Scalar& body = kernel.locals[source.number].body;
    bool is_powers = source == Source::local(*chunking.powers);
    bool moves = moves_with(need.window, chunking.counter);
    auto cut = chunking.reductions.find(source);
    bool accumulates = cut != chunking.reductions.end();
    bool is_late = reads_late(body, is_powers     ? subtracted_maximum(body)
                                    : accumulates ? cut->second.power
                                                  : Scalar());
    possible &=
        !((moves || accumulates) && is_late) && !(moves && accumulates) && (moves || !is_powers);
    if (accumulates || is_late || is_powers) late.insert(source);
  }
  const Chunking::Reduction& sum = chunking.reductions.at(Source::result());
  return possible && !reads_late(sum.node, sum.power);
}

/// A chunk holds whole panels of each stage that is packed along it.
int64_t panel_multiple(const Kernel& kernel) {
  int64_t multiple = 1;
  for (const Stage& stage : kernel.locals) {
    for (const Scalar& sum : contractions_in(stage.body))
      multiple = std::lcm(multiple, std::max<int64_t>(sum->encoding->panel, 1));
  }
  return multiple;
}

/// How many panels of weights come at once. A stage that unrolls some axes, as Winograd's transform
/// does, gives those of all their points.
int64_t panels_at_once(const Kernel& kernel, const Scalar& weights) {
  if (!weights || !is_stage_load(weights)) return 1;
  const Stage& stage = kernel.locals[weights->source.number];
  int64_t panels = 1;
  for (size_t axis : selector_axes(piece_of(stage)))
    panels *= stage.axes[axis].extent().constant_term();
  return panels;
}

/// The sum that may be cut, and what holds it: the piece's own, or else that of the last stage
/// which multiplies, if its weights come many panels at once.
std::pair<Source, Scalar> sum_to_cut(const Kernel& kernel) {
  const Scalar& body = kernel.pieces[0].body;
  if (!reduced_extents(usual_path(body)).empty()) return {Source::result(), only_product(body)};
  for (size_t i = kernel.locals.size(); i-- > 0;) {
    const Scalar& stage = kernel.locals[i].body;
    if (contractions_in(stage).empty()) continue;
    if (stage->encoding && panels_at_once(kernel, leading_load(shared_factor(stage))) > 1)
      return {Source::local(i), only_product(stage)};
    break;
  }
  return {};
}

/// How many steps of a product's depth leave its panels in the private cache beside the rows that
/// pass by, or 0 if that gains nothing.
int64_t deepest_block(const Kernel& kernel, const Indices& axes, const Scalar& sum,
                      const Target& target, const Estimator& estimate) {
  const Scalar weights = sum->encoding ? leading_load(shared_factor(sum)) : Scalar();
  if (!weights || sum->encoding->panel == 0) return 0;
  const int64_t panels = panels_at_once(kernel, weights);
  const int64_t rows = estimate(product(extents_of(rows_among(axes, sum))));
  const int64_t step =
      panels * sum->encoding->panel * sum->encoding->dot.depth * size_of(weights.dtype());
  // The chunks of many panels are short, and each row of data starts a new stream in each. So with
  // many rows they only serve to keep a budget.
  const bool is_over_budget =
      kernel.scratch_budget && step * estimate(sum->indices[0].extent()) > *kernel.scratch_budget;
  const bool gains = panels > 1 ? rows <= kMostRowsForShortChunks || is_over_budget
                                : sum->indices.size() == 1 && rows >= kFewestRowsForBlocks;
  return gains ? target.l2_bytes / kPanelsInCache / step : 0;
}

}  // namespace

std::optional<Chunking> choose_chunking(const Kernel& kernel, const Target& target,
                                        const Estimator& estimate) {
  if (!kernel.is_plain()) return std::nullopt;
  const auto [holder, sum] = sum_to_cut(kernel);
  if (!sum) return std::nullopt;
  Chunking chunking{.reductions = {{holder, {sum}}}, .total = sum->indices[0].extent()};
  auto cut_by = [&](int64_t size) {
    chunking.size = size;
    chunking.counter = Index::axis(ceil_div(chunking.total, size));
  };
  const bool is_own = holder == Source::result();
  if (is_own && join_softmax(kernel, chunking)) {
    cut_by(round_up(static_cast<int64_t>(std::ceil(target.costs.keys_in_chunk)),
                    panel_multiple(kernel)));
    bool is_long = !provably_at_most(chunking.total, 2 * chunking.size);
    return is_long && can_run_along(kernel, chunking) ? std::optional(chunking) : std::nullopt;
  }
  int64_t size =
      deepest_block(kernel, is_own ? kernel.pieces[0].axes : kernel.locals[holder.number].axes, sum,
                    target, estimate);
  int64_t depth = estimate(chunking.total);
  if (size == 0 || 2 * depth <= 3 * size) return std::nullopt;
  cut_by(round_up(ceil_divide(depth, ceil_divide(depth, size)),
                  std::lcm(panel_multiple(kernel), kChunkMultiple)));
  return chunking;
}

}  // namespace insitu
