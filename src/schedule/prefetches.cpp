#include "schedule/prefetches.h"

#include <algorithm>

#include "schedule/windows.h"

namespace insitu {
namespace {

/// The statement's loops, if they are those of a product with register tiles.
tile::LoopNest* product_of(tile::Statement& statement) {
  tile::LoopNest* nest = nullptr;
  if (auto* compute = std::get_if<tile::Compute>(&statement.op); compute && !compute->kept)
    nest = &compute->leaves.back().nest;
  if (auto* accumulate = std::get_if<tile::Accumulate>(&statement.op)) nest = &accumulate->nest;
  return nest != nullptr && nest->panel > 0 && !nest->columns.empty() && !nest->rows.empty()
             ? nest
             : nullptr;
}

/// What a statement reads of large operands, if it is a stage that reduces nothing.
std::vector<tile::Prefetch> waits_for(const tile::Statement& statement, const Kernel& kernel,
                                      const Target& target, const Estimator& estimate) {
  const auto* compute = std::get_if<tile::Compute>(&statement.op);
  if (compute == nullptr || compute->kept || compute->destination == Source::result()) return {};
  const Piece piece = piece_of(kernel.locals[compute->destination.number]);
  if (!reduced_extents(piece.body).empty()) return {};
  std::vector<tile::Prefetch> windows;
  Kernel alone = kernel;
  for (Stage& stage : alone.locals) stage.body = integer(stage.body.dtype(), 0);
  for (const auto& [source, need] : infer_needs(alone, piece, compute->box, {})) {
    if (source.kind == Source::Kind::Operand &&
        estimate(kernel.type_of(source).byte_count()) > target.l2_bytes / 4)
      windows.push_back({static_cast<size_t>(source.number), need.window});
  }
  return windows;
}

/// The counters of the trip after this one.
Indices successors(const Indices& counters) {
  Indices next = counters;
  Index carry = 1;
  for (size_t i = counters.size(); i-- > 0;) {
    next[i] = mod(counters[i] + carry, counters[i].extent());
    carry = floor_div(counters[i] + carry, counters[i].extent());
  }
  return next;
}

}  // namespace

void add_prefetches(tile::Program& program, const Kernel& kernel, const Target& target,
                    const Estimator& estimate) {
  Indices counters = program.counters;
  tile::Statements* body = &program.body;
  for (tile::Statement& statement : program.body) {
    if (auto* loop = std::get_if<tile::ChunkLoop>(&statement.op)) {
      counters.push_back(loop->counter);
      body = &loop->body;
    }
  }
  tile::LoopNest* before = nullptr;
  for (tile::Statement& statement : *body) {
    if (tile::LoopNest* nest = product_of(statement)) before = nest;
  }
  if (before == nullptr) return;
  Indices next = successors(counters);
  for (tile::Statement& statement : *body) {
    for (tile::Prefetch& each : waits_for(statement, kernel, target, estimate)) {
      if (std::ranges::none_of(counters,
                               [&](const Index& c) { return moves_with(each.window, c); }))
        continue;
      for (tile::Range& range : each.window)
        range.origin = substitute(range.origin, counters, next);
      before->prefetches.push_back(std::move(each));
    }
    if (tile::LoopNest* nest = product_of(statement))
      std::tie(before, next) = std::pair(nest, counters);
  }
}

}  // namespace insitu
