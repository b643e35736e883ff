#include "tvm/optimizations.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "graph/identity_copy.h"

namespace insitu::tvm {

IdVector<ValueId, bool> foldable_values(const Graph& graph) {
  IdVector<ValueId, bool> folds;
  for (const ValueId value : graph.values.ids())
    folds.add(graph.values[value].constant.has_value());
  for_each_node(graph.body, [&](const Node& node) {
    if (node.results.size() != 1 || !node.blocks().empty()) return;
    folds[node.results[0]] = std::all_of(node.operands.begin(), node.operands.end(),
                                         [&](ValueId operand) { return folds[operand]; });
  });
  return folds;
}

IdVector<ValueId, bool> foldable_or_mergeable(const Graph& graph) {
  IdVector<ValueId, bool> marked = foldable_values(graph);
  IdVector<ValueId, ValueId> first_equal;
  std::map<std::string_view, ValueId> by_bytes;
  // A node that is no kernel has only its label to be told by.
  std::map<std::tuple<Identity, std::string, ValueIds>, ValueId> by_meaning;
  for (const ValueId value : graph.values.ids()) {
    first_equal.add(value);
    const std::optional<Tensor>& constant = graph.values[value].constant;
    if (!constant) continue;
    const std::string_view bytes(reinterpret_cast<const char*>(constant->data),
                                 static_cast<size_t>(constant->byte_count()));
    first_equal[value] = by_bytes.emplace(bytes, value).first->second;
  }
  for_each_node(graph.body, [&](const Node& node) {
    if (node.results.size() != 1 || !node.blocks().empty()) return;
    const ValueId result = node.results[0];
    const Kernel* kernel = node.kernel();
    ValueIds operands;
    for (const ValueId operand : node.operands) operands.push_back(first_equal[operand]);
    const auto meaning = kernel != nullptr
                             ? std::tuple(identity_of(*kernel), std::string(), operands)
                             : std::tuple(Identity(), node.label, operands);
    const bool renames = kernel != nullptr && kernel->is_plain() &&
                         kernel->operands == std::vector{kernel->result} &&
                         is_identity_copy(node, kernel->pieces[0], node.operands[0]);
    first_equal[result] =
        renames ? first_equal[node.operands[0]] : by_meaning.emplace(meaning, result).first->second;
    if (!renames && first_equal[result] != result)
      marked[result] = marked[first_equal[result]] = true;
  });
  return marked;
}

Dependences::Dependences(const Graph& graph) : definitions_(graph.values.size()) {
  ValueIds roots = graph.body.results;
  size_t position = 0;
  for_each_node(graph.body, [&](const Node& node) {
    size_t end = position++;
    for (const Block* block : node.blocks()) for_each_node(*block, [&](const Node&) { ++end; });
    ends_[&node] = end;
    for (const ValueId result : node.results) definitions_[result] = &node;
    if (node.kernel() != nullptr && !node.requested_destination) return;
    needed_.insert(&node);
    roots.insert(roots.end(), node.operands.begin(), node.operands.end());
    for (const Block* block : node.blocks())
      roots.insert(roots.end(), block->results.begin(), block->results.end());
  });
  needed_.merge(ancestors(std::move(roots), 0));
}

const Node* Dependences::first_unordered(const std::vector<const Node*>& earlier,
                                         const Node& node) const {
  size_t since = ends_.at(&node);
  for (const Node* each : earlier) since = std::min(since, ends_.at(each));
  const std::unordered_set<const Node*> found = ancestors(node.operands, since);
  const auto first = std::find_if(earlier.begin(), earlier.end(),
                                  [&](const Node* each) { return !found.contains(each); });
  return first == earlier.end() ? nullptr : *first;
}

std::unordered_set<const Node*> Dependences::ancestors(ValueIds pending, size_t since) const {
  std::unordered_set<const Node*> found;
  const auto add = [&](const Node& node) {
    found.insert(&node);
    pending.insert(pending.end(), node.operands.begin(), node.operands.end());
  };
  while (!pending.empty()) {
    const Node* node = definitions_[pending.back()];
    pending.pop_back();
    if (node == nullptr || ends_.at(node) < since || found.contains(node)) continue;
    add(*node);
    for (const Block* block : node->blocks()) {
      for_each_node(*block, add);
      pending.insert(pending.end(), block->results.begin(), block->results.end());
    }
  }
  return found;
}

}  // namespace insitu::tvm
