#pragma once

#include "graph/graph.h"

namespace insitu {

/// Finds the carried pairs that keep only their last rows, and leaves the dropping to the state.
/// Their outputs then only grow, so a step writes nothing but its new rows.
///
///   all = concat(past, k);  present = all[-w:]   =>   present = all, with a window of w
void find_sliding_state(Graph& graph);

}  // namespace insitu
