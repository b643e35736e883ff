#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace insitu {

/// The accesses that could not be proved, and so are tested when the program runs.
struct BoundsTests {
  int64_t of_sizes = 0;  ///< Requirements, each tested once before its kernel.
  /// For each kernel that tests an index at each element, a note that says which.
  std::vector<std::string> of_elements;
};

/// Proves that each load and each store of each kernel lies within its tensor, from the
/// requirements that a call has tested by then and from the guards around the access.
///
/// What is not proved gets a test. Where the farthest index is that of a corner of the kernel's
/// points, that is a requirement on the sizes. Otherwise the index becomes a lookup.
///
///   for i < 3: out[i] = x[i + 1], with x: [n]   =>   require 4 <= n
BoundsTests secure_bounds(Graph& graph);

}  // namespace insitu
