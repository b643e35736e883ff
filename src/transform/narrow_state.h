#pragma once

#include "graph/graph.h"

namespace insitu {

/// Keeps each carried tensor of floats that grows in float16, int16 or int8. Kernels widen what
/// they read, and a call fails if it would store a value that does not fit.
///
///   all = concat(past, k);  s = q all   =>   all = concat(past, half(k));  s = q float(all)
///
/// Integers have a float32 scale for each row, which is the last dimension that does not grow. The
/// scales are one more carried pair, whose names end in kScalesSuffix.
void keep_state_in(Graph& graph, DType dtype);

}  // namespace insitu
