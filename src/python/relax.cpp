#include "driver/pipeline.h"
#include "python/bindings.h"
#include "relax/operator_table.h"
#include "tvm/requests.h"
#include "tvm/rewrite.h"

namespace insitu::python {

void bind_relax(nb::module_& module) {
  module.def("check_requests", [](const PinnedSource& source, nb::handle options) {
    const CompileOptions read = options_from(options);
    const auto [calls, caveats] = without_gil([&] {
      const Graph graph = read_graph(source.read(), read, ReadFor::Checking);
      const size_t count = check_requests(graph);
      return std::pair(count, count > 0 ? find_caveats(graph) : std::vector<Caveat>());
    });
    nb::list messages;
    for (const Caveat& caveat : caveats)
      messages.append(to_str(fmt::format("{}: {}", caveat.place.to_string(), caveat.message)));
    return nb::make_tuple(calls, messages);
  });
  module.def("relax_operators", [] {
    nb::list names;
    for (const std::string& name : relax::operator_table().names()) names.append(to_str(name));
    return names;
  });
  module.def("rewrite_relax", [](const PinnedSource& source, nb::handle options) {
    const CompileOptions read = options_from(options);
    const RewriteOptions rewrite{read.passes.value_or(std::vector<std::string>()), read.donate};
    return to_str(without_gil([&] {
      const ModelSource text = source.read();
      return rewrite_relax(text.bytes.view, text.name, read.import, rewrite, text.constants);
    }));
  });
}

}  // namespace insitu::python
