#pragma once

#include <vector>

#include "graph/graph.h"

namespace insitu {

/// Runs a graph with the kernel interpreter and one fresh buffer a value: the oracle for every
/// optimisation, plan and piece of generated code.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace insitu
