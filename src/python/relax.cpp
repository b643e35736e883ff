#include "driver/pipeline.h"
#include "python/bindings.h"
#include "relax/operator_table.h"
#include "relax/requests.h"
#include "relax/rewrite.h"

namespace insitu::python {

void bind_relax(nb::module_& module) {
  module.def("check_requests", [](const ModelSource& source, nb::handle options) {
    return check_requests(read_graph(source, options_from(options)));
  });
  module.def("relax_operators", [] {
    nb::list names;
    for (const std::string& name : relax::operator_table().names()) names.append(to_str(name));
    return names;
  });
  module.def("rewrite_relax", [](const ModelSource& source, nb::handle options) {
    const CompileOptions read = options_from(options);
    const RewriteOptions rewrite{read.passes.value_or(std::vector<std::string>()), read.donate};
    return to_str(
        rewrite_relax(source.bytes.view, source.name, read.import, rewrite, source.constants));
  });
}

}  // namespace insitu::python
