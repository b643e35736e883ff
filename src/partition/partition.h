#pragma once

#include "transform/optimize.h"

namespace insitu::passes {

/// Makes producers into stages of their reader, where computing both a tile at a time is faster.
/// Then it gives up a little time for each large saving at the peak of memory.
///
///   s = q k;  p = softmax s;  o = p v   =>   o = {s = q k;  p = softmax s;  p v}
void group(Graph& graph, const OptimizeOptions& options);

}  // namespace insitu::passes
