#include "driver/assemble.h"

#include <algorithm>

#include "driver/memory_limit.h"
#include "plan/extension.h"
#include "report/report.h"

namespace insitu {
namespace {

int64_t number_of_size(const Graph& graph, const std::string& name) {
  for (size_t i = 0; i < graph.symbols.size(); ++i) {
    if (graph.symbols[i].size.name() == name) return static_cast<int64_t>(i);
  }
  throw InternalError(fmt::format("size '{}' is not among the graph's", name));
}

Formula::Op formula_op_of(AtomKind kind) {
  switch (kind) {
    case AtomKind::FloorDiv:
      return Formula::FloorDivide;
    case AtomKind::Mod:
      return Formula::Modulo;
    case AtomKind::Min:
      return Formula::Min;
    case AtomKind::Max:
      return Formula::Max;
    default:
      throw InternalError("a size holds no axis");
  }
}

void append_postfix(const Graph& graph, const Index& index, std::vector<int64_t>& postfix) {
  postfix.insert(postfix.end(), {Formula::Constant, index.constant_term()});
  for (const Term& term : index.terms()) {
    postfix.insert(postfix.end(), {Formula::Constant, term.coefficient});
    for (const Atom& atom : term.atoms) {
      if (atom->kind == AtomKind::Size) {
        postfix.insert(postfix.end(), {Formula::Size, number_of_size(graph, atom->name)});
      } else {
        append_postfix(graph, atom->left, postfix);
        append_postfix(graph, atom->right, postfix);
        postfix.push_back(formula_op_of(atom->kind));
      }
      postfix.push_back(Formula::Multiply);
    }
    postfix.push_back(Formula::Add);
  }
}

Formula formula_of(const Graph& graph, const Index& index) {
  Formula formula;
  append_postfix(graph, index, formula.postfix);
  return formula;
}

std::vector<Formula> formulas_of(const Graph& graph, const Indices& indices) {
  std::vector<Formula> formulas;
  for (const Index& index : indices) formulas.push_back(formula_of(graph, index));
  return formulas;
}

Program::Port port_of(const Graph& graph, ValueId value, std::string name) {
  Program::Port port{std::move(name), graph.type(value).dtype};
  for (const Index& extent : graph.type(value).shape) {
    port.shape.push_back({.extent = extent.as_constant().value_or(-1),
                          .size = extent.is_size() ? number_of_size(graph, extent.name()) : -1,
                          .text = extent.is_constant() ? ""
                                  : extent.is_size()   ? extent.name()
                                                       : to_string(extent)});
  }
  return port;
}

/// The shape of what the state keeps of a carried output.
Indices kept_shape(const Graph& graph, const Carry& carry) {
  Indices shape = graph.type(graph.body.results[carry.output]).shape;
  if (carry.window) shape[carry.window->axis] = min(shape[carry.window->axis], carry.window->rows);
  return shape;
}

Program::Carry carry_of(const Plan& plan, const Carry& carry) {
  const Graph& graph = plan.graph;
  const Region& before = plan.regions[graph.body.parameters[carry.input]];
  const ValueId next = graph.body.results[carry.output];
  const Region& after = plan.regions[next];
  ensure(before.storage == after.storage, "a carried tensor stays in its storage");
  const Indices kept = kept_shape(graph, carry);
  Index offset = after.offset;
  for (size_t d = 0; d < kept.size(); ++d)
    offset = offset + (graph.type(next).shape[d] - kept[d]) * after.strides[d];
  return {static_cast<int64_t>(carry.input),
          static_cast<int64_t>(carry.output),
          formula_of(graph, plan.storages[before.storage].bytes),
          {formula_of(graph, before.offset), formulas_of(graph, before.strides)},
          {formula_of(graph, offset), formulas_of(graph, after.strides)},
          formulas_of(graph, kept)};
}

Program::Join::Tensor joined_tensor(const Plan& plan, const Join& join, Source source,
                                    ValueId value) {
  const Join::Split& split = join.split_of(source);
  if (split.is_shared) return {.is_shared = true};
  const TensorType joined = join.kernel.type_of(source);
  const Indices& strides = plan.regions[value].strides;
  Index row_start;
  Indices within_row;
  for (size_t d = 0; d < strides.size(); ++d) {
    if (split.row_indices[d]) {
      row_start = row_start + *split.row_indices[d] * strides[d];
    } else {
      within_row.push_back(strides[d]);
    }
  }
  std::optional<Affine> place = as_affine(row_start, join.rows);
  ensure(place.has_value(), "a row's place is linear in the rows");
  place->strides.insert(place->strides.end(), within_row.begin(), within_row.end());
  Program::Join::Tensor tensor{.dtype = joined.dtype,
                               .offset = formula_of(plan.graph, place->offset)};
  Indices shape = extents_of(join.rows);
  for (const Index& extent : std::span(joined.shape).subspan(1)) {
    shape.push_back(extent);
    tensor.row_shape.push_back(extent.constant_term());
  }
  const Indices dense = row_major_strides(shape);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] != 1 && place->strides[d] != dense[d] * size_of(joined.dtype))
      tensor.strides = formulas_of(plan.graph, place->strides);
  }
  return tensor;
}

Program::Join join_of(const Plan& plan, const Node& node, const std::vector<Source>& tensors) {
  // The rows that are joined at once take about this much, or as much as the weights.
  constexpr int64_t kJoinedBytes = 4 << 20;
  const Join& join = *plan.kernels[node.results[0]].join;
  Program::Join table{.rows = formulas_of(plan.graph, extents_of(join.rows))};
  int64_t shared_bytes = 0;
  int64_t row_bytes = 0;
  for (const Source source : tensors) {
    const ValueId value =
        source == Source::result() ? node.results[0] : node.operands[source.number];
    table.tensors.push_back(joined_tensor(plan, join, source, value));
    (table.tensors.back().is_shared ? shared_bytes : row_bytes) +=
        substitute(join.kernel.type_of(source).byte_count(), {joined_rows()}, {1}).constant_term();
  }
  table.most_rows = std::max(kJoinedBytes, shared_bytes) / std::max<int64_t>(row_bytes, 1);
  const Graph sizes{.symbols = {{joined_rows()}, {thread_count()}}};
  for (const auto& [rows, schedule] : join.forms) {
    table.forms.push_back({rows, formula_of(sizes, schedule->tile_count(0)),
                           formula_of(sizes, schedule->scratch_bytes)});
  }
  return table;
}

Bytes bytes_of(const Tensor& tensor) {
  const Tensor dense = tensor.is_dense() && tensor.owner ? tensor : tensor.clone();
  return {{reinterpret_cast<const char*>(dense.data), static_cast<size_t>(dense.byte_count())},
          dense.owner};
}

/// An artifact must not depend on the folder that its model was in.
Place without_folder(Place place) {
  place.file.erase(0, place.file.rfind('/') + 1);
  return place;
}

void add_tables(Program& program, const Plan& plan, const Lowered& lowered) {
  const Graph& graph = plan.graph;
  for (const Symbol& symbol : graph.symbols) {
    const int64_t at_most = symbol.size.as_atom()->at_most.value_or(-1);
    program.sizes.push_back({symbol.size.name(), symbol.origin == Symbol::Origin::Input, at_most,
                             at_most < 0 ? symbol.typical : std::min(symbol.typical, at_most)});
  }
  for (const FaultMessage& fault : lowered.faults) {
    program.faults.push_back({fault.text, without_folder(fault.place), fault.assumed, fault.code});
    for (const Index& size : fault.sizes)
      program.faults.back().sizes.push_back(number_of_size(graph, size.name()));
  }
  IdVector<ValueId, const Node*> definitions(graph.values.size());
  for_each_node(graph.body, [&](const Node& node) {
    for (const ValueId result : node.results) definitions[result] = &node;
    if (const auto* call = std::get_if<BuiltinCall>(&node.op))
      program.builtins |= bit_of(call->builtin);
  });
  for (const StepInfo& step : lowered.steps) {
    program.steps.push_back({graph.values[step.result].name, step.label,
                             formula_of(graph, step.flops), formula_of(graph, step.bytes),
                             definitions[step.result]->sources});
    if (step.joined_tensors.empty()) continue;
    program.steps.back().join = std::ssize(program.joins);
    program.joins.push_back(join_of(plan, *definitions[step.result], step.joined_tensors));
  }
}

}  // namespace

Program::Signature signature_of(const Graph& graph) {
  Program::Signature signature;
  for (const ValueId input : graph.body.parameters) {
    signature.inputs.push_back(port_of(graph, input, graph.values[input].name));
    signature.inputs.back().donated =
        std::count(graph.donated.begin(), graph.donated.end(), input) > 0;
  }
  for (size_t i = 0; i < graph.body.results.size(); ++i) {
    signature.outputs.push_back(port_of(graph, graph.body.results[i], graph.output_names.at(i)));
  }
  for (size_t i = 0; i < graph.carried.size(); ++i) {
    signature.inputs[graph.carried[i].input].carry = static_cast<int64_t>(i);
    Program::Port& output = signature.outputs[graph.carried[i].output];
    output.carry = static_cast<int64_t>(i);
    if (const auto& window = graph.carried[i].window)
      output.shape[window->axis].text =
          to_string(kept_shape(graph, graph.carried[i])[window->axis]);
  }
  return signature;
}

Program assemble_program(const Plan& plan, const Lowered& lowered, std::string code,
                         const Target& target, const CompileOptions& options) {
  const Graph& graph = plan.graph;
  Program program{.triple = target.triple,
                  .cpu = target.cpu,
                  .features = target.features,
                  .signature = signature_of(graph),
                  .sure_step = static_cast<int64_t>(lowered.sure_step),
                  .extends_state = !options.sanitize && only_extends_state(plan),
                  .sanitize = options.sanitize,
                  .allocation_slots = static_cast<int64_t>(lowered.allocation_slots),
                  .code = Bytes::holding(std::move(code)),
                  .description = Bytes::holding(describe(plan))};
  add_tables(program, plan, lowered);
  for (const Carry& carry : graph.carried) program.carries.push_back(carry_of(plan, carry));
  for (const Tensor& constant : plan.constants) program.constants.push_back(bytes_of(constant));
  for (const auto& [name, tensor] : options.import.known_inputs) {
    std::vector<Program::Port>& inputs = program.signature.inputs;
    Program::Port& input = inputs[find_port(inputs, name, "input")];
    input.known = true;
    input.known_bytes = bytes_of(tensor).view;
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      input.shape[axis].extent = tensor.shape.at(axis);
    }
  }
  program.most_threads = most_threads_within(options.max_memory, plan);
  if (options.sanitize || options.trace) {
    for (const Value& value : graph.values) {
      program.values.push_back({value.name, value.type.dtype, std::ssize(value.type.shape)});
    }
  }
  return program;
}

}  // namespace insitu
