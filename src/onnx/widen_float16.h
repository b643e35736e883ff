#pragma once

#include <set>

#include "graph/graph.h"

namespace insitu::onnx {

/// Computes in float32 what a model computes in float16, and keeps float32 between its kernels.
/// ONNX Runtime does so on a CPU, and models rely on it: 400 squared is no float16.
///
///   s: float16 = x * x;  y: float16 = sqrt s   =>   s: float32 = x * x;  y: float16 = sqrt s
///
/// These stay float16: `rounded`, inputs, outputs, weights, what an If, a Loop or a builtin takes
/// or gives, and whatever only moves the elements of those.
void widen_float16(Graph& graph, std::set<ValueId> rounded);

}  // namespace insitu::onnx
