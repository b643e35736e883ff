#pragma once

#include "graph/graph.h"

/// Changes to what a graph takes and gives, which its user asks for.
namespace insitu {

/// Cuts an output of shape [..., positions, n] to [..., 1, n], and with it all that only it needs.
///
///   h = relu x;  y[i, j] = sum(h[i, k] w[k, j])   =>   h[0, k] = relu x[n - 1, k];  y[0, j] = ...
void keep_last_position(Graph& graph, size_t output);

}  // namespace insitu
