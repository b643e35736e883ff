#include "partition/partition.h"

#include "partition/groups.h"

namespace insitu::passes {

void group(Graph& graph, const OptimizeOptions& options) {
  Editor editor(graph);
  Forecaster forecaster(editor, options.target);
  const std::function<void(Block&)> partition = [&](Block& block) {
    for (Node& node : block.nodes) {
      for (Block* inner : node.blocks()) partition(*inner);
    }
    Groups groups(editor, block, forecaster, options.target);
    join_for_speed(groups);
    lower_peak(groups, options.memory_weight);
  };
  partition(graph.body);
  editor.finish();
}

}  // namespace insitu::passes
