#include "transform/interface.h"

#include <algorithm>
#include <map>
#include <set>

#include "transform/demands.h"
#include "transform/expressions.h"

namespace insitu {
namespace {

bool is_load_of(const Scalar& node, const std::set<ValueId>& values) {
  return node->op == ScalarOp::Load && reads_operand(node) && values.contains(value_read(node));
}

/// The inputs and outputs of the pairs that grow, with the copies of them that kernels make.
std::set<ValueId> cache_values(Editor& editor) {
  const Graph& graph = editor.graph();
  std::set<ValueId> values;
  for (const Carry& carry : graph.carried) {
    const ValueId input = graph.body.parameters[carry.input];
    const ValueId output = graph.body.results[carry.output];
    if (graph.type(input).dtype == DType::F32 && graph.type(input) != graph.type(output))
      values.insert({input, output});
  }
  for (const Node& node : graph.body.nodes) {
    const auto copies_cache = [&](const Piece& piece) { return is_load_of(piece.body, values); };
    if (node.kernel() != nullptr && !editor.is_pinned(node.results[0]) &&
        std::ranges::any_of(node.kernel()->pieces, copies_cache))
      values.insert(node.results[0]);
  }
  return values;
}

/// Only a kernel's loads can be widened, and only its stores narrowed.
void require_only_kernels(const Graph& graph, const std::set<ValueId>& values) {
  const auto refuse = [&](ValueId value) {
    if (!values.contains(value)) return;
    fail(
        "'{}' is used whole, so it cannot be kept in 16 bits; compile without state_dtype "
        "(--state-dtype)",
        graph.values[value].name);
  };
  for_each_node(graph.body, [&](const Node& node) {
    for (const Block* block : node.blocks()) std::ranges::for_each(block->results, refuse);
    if (node.kernel() == nullptr) {
      std::ranges::for_each(node.operands, refuse);
      std::ranges::for_each(node.results, refuse);
      return;
    }
    for_each_body(*node.kernel(), [&](const Scalar& body) {
      visit(body, [&](const Scalar& each) {
        if (each->op == ScalarOp::LoadBytes && reads_operand(each)) refuse(value_read(each));
        if (each->is_load() && each->source == Source::result()) refuse(node.results[0]);
      });
    });
  });
}

}  // namespace

void keep_state_in(Graph& graph, DType dtype) {
  Editor editor(graph);
  const std::set<ValueId> values = cache_values(editor);
  require_only_kernels(graph, values);
  for (const ValueId value : values) graph.values[value].type.dtype = dtype;
  for_each_node(graph.body, [&](Node& node) {
    Kernel* kernel = node.kernel();
    if (kernel == nullptr) return;
    rewrite_bodies(*kernel, [&](const Scalar& each) {
      if (!is_load_of(each, values)) return each;
      return cast(DType::F32, editor.at(value_read(each), each->indices));
    });
    if (!values.contains(node.results[0])) return;
    kernel->result.dtype = dtype;
    for (Piece& piece : kernel->pieces) {
      const bool is_widened =
          piece.body->op == ScalarOp::Cast && piece.body->args[0].dtype() == dtype;
      piece.body = is_widened ? Scalar(piece.body->args[0]) : cast(dtype, piece.body);
    }
  });
  editor.finish();
}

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
