#include "transform/interface.h"

#include <utility>

#include "transform/demands.h"

namespace insitu {

void keep_last_position(Graph& graph, size_t output) {
  const ValueId whole = graph.body.results[output];
  TensorType type = graph.type(whole);
  const std::string name = graph.output_names[output];
  if (type.rank() < 2) fail("output '{}' is {}, which has no positions", name, to_string(type));
  const size_t axis = type.rank() - 2;
  const Index last = std::exchange(type.shape[axis], 1) - 1;
  if (last == 0) return;

  const Indices axes = make_axes(type.shape);
  Indices at = axes;
  at[axis] = last;
  const Kernel cut{.operands = {graph.type(whole)},
                   .result = type,
                   .pieces = {{axes, axes, load(Source::operand(0), type.dtype, at)}}};
  const ValueId result = graph.values.add({graph.values[whole].name + ".last", type});
  graph.body.results[output] = result;
  graph.body.nodes.push_back({.op = Require{Require::Relation::AtMost, 0, last,
                                            fmt::format("output '{}' has no last position", name)},
                              .label = "last position"});
  graph.body.nodes.push_back({cut, {whole}, {result}, "last position"});

  keep_demanded(graph, [&](ValueId, const Index& position, const Index& extent) {
    return position == last && extent == last + 1;
  });
}

}  // namespace insitu
