#pragma once

#include <string>

#include "driver/options.h"
#include "graph/graph.h"

namespace insitu {

/// Compiles a graph into NAME.o, NAME.h and NAME.weights in `folder`, which a C program can use
/// with nothing but libc and libm. `name`, a C identifier, starts every symbol.
void write_bundle(Graph graph, const CompileOptions& options, const std::string& folder,
                  const std::string& name);

}  // namespace insitu
