#pragma once

#include "graph/graph.h"

/// Changes to what a graph takes and gives, which its user asks for.
namespace insitu {

/// Gives each carried float32 tensor that grows this narrower dtype. Kernels widen what they read.
///
///   all = concat(past, k);  s = q all   =>   all = concat(past, half(k));  s = q float(all)
void keep_state_in(Graph& graph, DType dtype);

/// Cuts an output of shape [..., positions, n] to [..., 1, n], and with it all that only it needs.
///
///   h = relu x;  y[i, j] = sum(h[i, k] w[k, j])   =>   h[0, k] = relu x[n - 1, k];  y[0, j] = ...
void keep_last_position(Graph& graph, size_t output);

}  // namespace insitu
