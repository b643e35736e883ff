#pragma once

#include <string>

#include "graph/graph.h"

namespace insitu::relax {

/// A whole graph as a module with the one function `main`, which has a call for each kernel.
std::string print_graph(const Graph& graph);

}  // namespace insitu::relax
