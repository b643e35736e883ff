#pragma once

#include <map>

#include "graph/graph.h"
#include "transform/format_trial.h"

namespace insitu {

/// Adds the trial's input, and puts each kernel of `positions` in a chain of branches that has a
/// copy of it for each format. Kernels go by their results, and a position is one in that input.
/// Returns the format that each new kernel is to take.
///
///   y = x w   =>   y = if formats[3] == int16 { y1 = x w } else { y2 = x w }
std::map<ValueId, ProductFormat> branch_on_formats(Graph& graph,
                                                   const std::map<ValueId, int64_t>& positions);

}  // namespace insitu
