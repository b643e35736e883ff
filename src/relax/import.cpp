#include "relax/import.h"

#include "relax/constants.h"
#include "relax/parser.h"
#include "relax/reader.h"

namespace insitu {

Graph import_relax(std::string_view text, const std::string& file, const ImportOptions& options,
                   const std::vector<Tensor>& constants) {
  const relax::Module module = relax::parse_module(text, file, options.entry);
  return relax::Reader(module, options, constants).read(entry_function(module, options.entry));
}

void require_constant_values(const Graph& graph) {
  for_each_node(graph.body, [](const Node& node) {
    const bool unknown = std::holds_alternative<UnknownCall>(node.op);
    if (unknown && node.label == kOmittedConstant) relax::fail_for_omitted_constant(node.place);
  });
}

}  // namespace insitu
