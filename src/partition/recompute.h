#pragma once

#include <vector>

#include "transform/editor.h"

namespace insitu {

/// A value that only waits through some step, and could be computed again for its later readers.
///
///   a = f x;  b = g a;  ...;  c = h(a, b)   =>   a = f x;  b = g a;  ...;  a2 = f x;  c = h(a2, b)
struct Recomputation {
  size_t producer = 0;  ///< Positions in the block.
  size_t last_early_reader = 0;
  size_t first_late_reader = 0;
  /// At that step: the value's bytes, less those of the operands that then wait in its place.
  int64_t saved_bytes = 0;
};

std::vector<Recomputation> find_recomputations(Editor& editor, const Block& block, size_t step);

/// Adds a node to the block, so no pointer to one stays valid.
void recompute(Editor& editor, Block& block, const Recomputation& recomputation);

}  // namespace insitu
