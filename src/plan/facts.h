#pragma once

#include "graph/size_facts.h"

namespace insitu {

/// Whether the call can fail in this node or its blocks, after the tests that precede the run.
bool can_fail(const Node& node, const SizeFacts& facts);

/// The shape over which a carried input's state is row-major.
Indices capacity_of(const TensorType& type);

}  // namespace insitu
