#include "tile/program.h"

namespace insitu::tile {

Index ChunkLoop::length() const {
  return exact_div(total, size) ? size : Index::own_size("#steps", size);
}

bool Schedule::cuts(size_t piece, size_t axis) const {
  return !provably_at_most(kernel.pieces[piece].axes[axis].extent(),
                           pieces[piece].tile()[axis].extent);
}

Index Schedule::tile_count(size_t piece) const {
  Index count = product(extents_of(pieces[piece].counters));
  const Indices& axes = kernel.pieces[piece].axes;
  for (size_t d = 0; d < axes.size(); ++d) {
    if (pieces[piece].tile()[d].origin == 0) count = count * min(axes[d].extent(), 1);
  }
  return count;
}

}  // namespace insitu::tile
