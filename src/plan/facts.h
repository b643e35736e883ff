#pragma once

#include "graph/size_facts.h"

namespace insitu {

/// Whether the call can fail in this node or its blocks, after the tests that precede the run:
/// at a lookup, a size, a requirement or an allocation. True is always a safe answer.
bool can_fail(const Graph& graph, const Node& node, const SizeFacts& facts);

/// The shape over which a carried input's state is row-major.
Indices capacity_of(const TensorType& type);

}  // namespace insitu
