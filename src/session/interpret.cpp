#include "session/interpret.h"

#include "driver/assemble.h"
#include "driver/pipeline.h"
#include "graph/interpreter.h"
#include "session/assumptions.h"

namespace insitu {
namespace {

std::vector<std::pair<std::string, Tensor>> interpret_graph(const Graph& graph,
                                                            std::span<const Argument> arguments) {
  std::vector<Tensor> inputs;
  for (const Argument& argument : arguments) inputs.push_back(argument.to_tensor());
  std::vector<std::pair<std::string, Tensor>> outputs;
  for (const Tensor& result : interpret(graph, inputs)) {
    outputs.emplace_back(graph.output_names.at(outputs.size()), result.clone());
  }
  return outputs;
}

}  // namespace

std::vector<std::pair<std::string, Tensor>> interpret_source(const ModelSource& source,
                                                             CompileOptions options,
                                                             std::span<const Argument> arguments) {
  while (true) {
    Graph graph =
        with_needed_inputs(options.import, arguments, [&] { return read_graph(source, options); });
    const std::vector<Program::Port> ports = signature_of(graph).inputs;
    const std::vector<Argument> ordered = in_order(ports, arguments);
    std::optional<ImportOptions> revised;
    if (source.format == ModelSource::Format::Onnx)
      revised = with_sizes_apart(options.import, ports, ordered);
    if (!revised) {
      const Assumptions assumptions(graph);
      optimize_graph(graph, target_of(options), options);
      try {
        return interpret_graph(graph, ordered);
      } catch (const BrokenAssumption& broken) {
        revised = assumptions.revise(options.import, broken);
        if (!revised) throw;
      }
    }
    options.import = std::move(*revised);
  }
}

}  // namespace insitu
