#include "plan/extension.h"

#include <algorithm>

namespace insitu {
namespace {

/// The one dimension along which the carried tensor grows, if it has a fixed place in its storage.
std::optional<size_t> growing_dimension(const Plan& plan, ValueId past, ValueId next) {
  const Region& before = plan.regions[past];
  const Region& after = plan.regions[next];
  if (before.offset != 0 || after.offset != 0 || before.strides != after.strides ||
      !std::ranges::all_of(before.strides, &Index::is_constant)) {
    return {};
  }
  std::vector<size_t> changed;
  for (size_t d = 0; d < before.strides.size(); ++d) {
    if (plan.graph.type(past).shape[d] != plan.graph.type(next).shape[d]) changed.push_back(d);
  }
  return changed.size() == 1 ? std::optional(changed[0]) : std::nullopt;
}

bool loads_operand(const Node& node, const Scalar& body, ValueId operand) {
  bool found = false;
  visit(body, [&](const Scalar& part) {
    found = found || (part->is_load() && (part->source.kind != Source::Kind::Operand ||
                                          node.operands[part->source.number] == operand));
  });
  return found;
}

/// Whether each piece that runs writes past the old end, and reads nothing of the state.
bool appends(const Plan& plan, const Node& node, ValueId past, size_t dimension) {
  const Kernel* kernel = node.kernel();
  if (kernel == nullptr) return false;
  for (size_t i = 0; i < kernel->pieces.size(); ++i) {
    const Piece& piece = kernel->pieces[i];
    if (plan.kernels[node.results[0]].erased[i]) continue;
    if (!provably_at_most(plan.graph.type(past).shape[dimension], piece.write[dimension]) ||
        !piece.lookups.empty() || loads_operand(node, piece.body, past)) {
      return false;
    }
  }
  return true;
}

bool only_extends(const Plan& plan, const Carry& carry) {
  const Graph& graph = plan.graph;
  const ValueId past = graph.body.parameters[carry.input];
  const ValueId next = graph.body.results[carry.output];
  const std::optional<size_t> dimension = growing_dimension(plan, past, next);
  if (!dimension || carry.window) return false;
  const Region& state = plan.regions[past];
  const Index old_end = graph.type(past).shape[*dimension] * state.strides[*dimension];
  bool is_appended = false;
  for (const Node& node : graph.body.nodes) {
    if (std::ranges::count(node.results, next) > 0) {
      if (!appends(plan, node, past, *dimension)) return false;
      is_appended = true;
      continue;
    }
    if (std::ranges::count(node.operands, past) > 0) return false;
    for (const ValueId result : node.results) {
      const Region& region = plan.regions[result];
      if (region.storage != state.storage) continue;
      // It is either a view of the whole state, or new positions that are computed in their place.
      const bool is_view =
          node.kernel() != nullptr && std::ranges::count(plan.kernels[result].erased, false) == 0;
      const bool is_new = plan.decisions[result].placed_in == next && region.offset == old_end;
      if (is_appended ? !is_view : !is_new) return false;
    }
  }
  return is_appended;
}

}  // namespace

bool only_extends_state(const Plan& plan) {
  const Graph& graph = plan.graph;
  // In a loop, a later step may come before an earlier one; a branch hides what it reads.
  const auto has_blocks = [](const Node& node) { return !node.blocks().empty(); };
  return !graph.carried.empty() && std::ranges::none_of(graph.body.nodes, has_blocks) &&
         std::ranges::all_of(graph.carried,
                             [&](const Carry& carry) { return only_extends(plan, carry); });
}

}  // namespace insitu
