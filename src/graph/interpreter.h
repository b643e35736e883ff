#pragma once

#include <vector>

#include "graph/graph.h"
#include "kernel/interpreter.h"

namespace insitu {

/// Runs a graph with the kernel interpreter and one fresh buffer a value: the oracle for every
/// optimisation, plan and piece of generated code.
std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs);

Tensor interpret(const BuiltinCall& call, std::vector<Tensor> operands, const TensorType& result,
                 const SizeValues& sizes = {}, const BuiltinContext& context = {});

/// The message of a requirement that fails with its sides at `left` and `right`.
std::string describe_failure(const Require& require, const Index& left, const Index& right);

}  // namespace insitu
