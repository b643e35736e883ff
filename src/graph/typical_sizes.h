#pragma once

#include "graph/graph.h"

namespace insitu {

/// Adjusts the typical value of each size of the inputs to what the graph does with it.
///
/// A size is raised until every tensor that grows with it has some rows, since 128 samples of sound
/// would leave a speech model one frame. It is lowered until no tensor is absurdly large.
void settle_typical_sizes(Graph& graph);

}  // namespace insitu
