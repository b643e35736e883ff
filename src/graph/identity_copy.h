#pragma once

#include "graph/graph.h"

namespace insitu {

/// Whether two positions are evidently equal at every point of their axes.
bool same_position(const Index& a, const Index& b);

/// Whether a piece of the node's kernel copies elements of `operand` to the same indices.
bool is_identity_copy(const Node& node, const Piece& piece, ValueId operand);

}  // namespace insitu
