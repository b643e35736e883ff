#pragma once

#include <cstddef>

#include "graph/graph.h"

namespace insitu {

/// Proves each written in-place call safe, or throws UnsafeError with the write, the value that it
/// damages and the later read. Returns how many such calls there are.
///
/// The graph must be as it was read, with `donated` set. Each copy that could become a view is
/// taken for one.
size_t check_requests(const Graph& graph);

}  // namespace insitu
