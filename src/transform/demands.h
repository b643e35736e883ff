#pragma once

#include <functional>

#include "graph/graph.h"

namespace insitu {

/// Whether a value may be computed at this one position alone, of a dimension of this extent.
using MayCut = std::function<bool(ValueId value, const Index& position, const Index& extent)>;

/// Cuts each value to one element along the dimensions that all of its readers read at one
/// position, where `may_cut` allows it. That in turn may leave less to read of its operands.
void keep_demanded(Graph& graph, const MayCut& may_cut);

}  // namespace insitu
