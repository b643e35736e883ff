#pragma once

#include <optional>
#include <vector>

#include "schedule/chunks.h"

namespace insitu {

/// How a piece's points are cut into tiles.
struct Tiling {
  /// For each axis, a tile's extent, or nothing if each tile spans the axis.
  std::vector<std::optional<Index>> tile;
  std::vector<size_t> order;  ///< The piece's axes, with the one whose tile changes slowest first.
  double cycles = 0;          ///< The estimated time, at the typical sizes.
  double scratch_bytes = 0;   ///< Likewise, for each thread.
  std::optional<Chunking> chunking;
  /// Into how many waves the tiles could go that each keep the threads busy, and the operands that
  /// those would read in rising order, as they write the result.
  int64_t waves = 1;
  std::vector<size_t> followed;
  std::vector<int64_t> granules;  ///< For each axis, what a tile's extent should be a multiple of.
};

Tiling one_tile(const Piece& piece);

/// Searches for the tiles that cost the fewest cycles, counting arithmetic that is done twice,
/// traffic beyond the private caches, scratch, and threads that stand idle.
Tiling choose_tiling(const Kernel& kernel, const Piece& piece, const Target& target,
                     const Estimator& estimate);

}  // namespace insitu
