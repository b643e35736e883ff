#pragma once

#include <optional>
#include <vector>

#include "schedule/schedule.h"

namespace insitu {

/// The bytes by which memory is priced: the private cache, up to a size past which a larger cache
/// would only buy a larger arena.
double memory_unit(const Target& target);

struct Tiling {
  std::vector<std::optional<Index>> tile;  ///< As in PieceSchedule.
  std::vector<size_t> order;               ///< As in TileSchedule.
  double cycles = 0;                       ///< The estimated time, at the typical sizes.
  double scratch_bytes = 0;                ///< Likewise, for each thread.
};

/// Searches for the tiles that cost the fewest cycles, counting arithmetic that is done twice,
/// traffic beyond the private caches, scratch, and threads that stand idle.
Tiling choose_tiling(const Kernel& kernel, const Piece& piece, const Target& target,
                     const Estimator& estimate);

/// A stage as the piece that fills it, less any padding.
Piece piece_of(const Stage& stage);

}  // namespace insitu
