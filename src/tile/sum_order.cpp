#include "tile/sum_order.h"

namespace insitu::tile {
namespace {

bool reduces_floats(const Kernel& kernel, Source destination) {
  bool found = false;
  visit(destination == Source::result() ? kernel.pieces[0].body
                                        : kernel.locals[destination.number].body,
        [&](const Scalar& node) {
          found = found || (node->op == ScalarOp::Reduce && is_float(node.dtype()));
        });
  return found;
}

void collect_orders(const Kernel& kernel, const Statements& statements, int64_t chunk,
                    std::map<Source, SumOrder>& orders) {
  for (const Statement& statement : statements) {
    if (const auto* compute = std::get_if<Compute>(&statement.op)) {
      // The leaves before the last are padding, which reduces nothing.
      if (reduces_floats(kernel, compute->destination))
        orders[compute->destination] = sum_order(compute->leaves.back().nest);
    } else if (const auto* step = std::get_if<Accumulate>(&statement.op)) {
      SumOrder& order = orders[Source::local(step->stage)] = sum_order(step->nest);
      order.chunk = chunk;
      order.chunked_axis = step->axis;
    } else if (const auto* chunks = std::get_if<ChunkLoop>(&statement.op)) {
      collect_orders(kernel, chunks->body, chunks->size, orders);
    } else {
      collect_orders(kernel, std::get<SlidingLoop>(statement.op).body, chunk, orders);
    }
  }
}

}  // namespace

SumOrder sum_order(const LoopNest& nest) {
  if (nest.reduced_columns > 0) return {nest.reduced_columns, nest.lanes, nest.vectors};
  return {.fields = is_float(nest.dot.sum) ? nest.dot.depth : 1};
}

std::map<Source, SumOrder> sum_orders(const Schedule& schedule) {
  std::map<Source, SumOrder> orders;
  collect_orders(schedule.kernel, schedule.pieces[0].body, 0, orders);
  return orders;
}

}  // namespace insitu::tile
