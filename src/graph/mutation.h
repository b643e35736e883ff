#pragma once

#include <algorithm>

#include "graph/graph.h"

namespace insitu {

/// Whether the input is mutated, which is to be both carried and donated: the caller hands over its
/// own bytes, and gets them back holding the next value. A call that fails may have written some.
inline bool is_mutated(const Graph& graph, const Carry& carry) {
  return std::ranges::count(graph.donated, graph.body.parameters[carry.input]) > 0;
}

}  // namespace insitu
