#include "partition/recompute.h"

#include <algorithm>
#include <map>

namespace insitu {
namespace {

/// A later read of such an input could keep the planner from writing over it.
bool is_overwritten(const Graph& graph, ValueId value) {
  return std::ranges::count(graph.donated, value) > 0 ||
         std::ranges::any_of(graph.carried, [&](const Carry& carry) {
           return graph.body.parameters[carry.input] == value;
         });
}

}  // namespace

std::vector<Recomputation> find_recomputations(Editor& editor, const Block& block, size_t step) {
  std::map<ValueId, std::vector<size_t>> reads;
  std::map<ValueId, int64_t> temporary_bytes;
  for (size_t position = 0; position < block.nodes.size(); ++position) {
    for (ValueId operand : block.nodes[position].operands) reads[operand].push_back(position);
    for (ValueId result : block.nodes[position].results)
      temporary_bytes[result] = editor.typical(editor.type(result).byte_count());
  }
  std::vector<Recomputation> found;
  for (size_t position = 0; position < step; ++position) {
    const Node& node = block.nodes[position];
    if (node.kernel() == nullptr || node.results.empty() || !node.kernel()->is_plain()) continue;
    const ValueId value = node.results[0];
    const std::vector<size_t>& readers = reads[value];
    const auto late = std::ranges::lower_bound(readers, step);
    if (editor.is_pinned(value) || editor.users(value) != std::ssize(readers) ||
        late == readers.begin() || late == readers.end() || *late == step ||
        std::ranges::any_of(node.operands,
                            [&](ValueId each) { return is_overwritten(editor.graph(), each); })) {
      continue;
    }
    // The planner builds a concat's parts in their places, where waiting costs nothing.
    if (std::ranges::any_of(readers,
                            [&](size_t each) { return !block.nodes[each].kernel()->is_plain(); }))
      continue;
    int64_t saved = temporary_bytes[value];
    for (ValueId operand : node.operands) {
      if (reads[operand].back() < step) saved -= temporary_bytes[operand];
    }
    if (saved > 0) found.push_back({position, *std::prev(late), *late, saved});
  }
  return found;
}

void recompute(Editor& editor, Block& block, const Recomputation& recomputation) {
  Node again = block.nodes[recomputation.producer];
  const ValueId old = again.results[0];
  const ValueId value =
      editor.add_value(editor.graph().values[old].name + ".again", editor.type(old));
  again.results = {value};
  again.operands.clear();
  again.requested_destination.reset();
  editor.update_operands(again);
  const auto late = block.nodes.begin() + static_cast<ptrdiff_t>(recomputation.first_late_reader);
  for (auto reader = late; reader != block.nodes.end(); ++reader) {
    if (std::ranges::count(reader->operands, old) == 0) continue;
    rewrite_bodies(*reader->kernel(), [&](const Scalar& each) {
      if (!reads_operand(each) || value_read(each) != old) return each;
      return with_source(each, Source::operand(value.number));
    });
    editor.update_operands(*reader);
  }
  block.nodes.insert(late, std::move(again));
}

}  // namespace insitu
