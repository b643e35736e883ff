#pragma once

#include "schedule/tiling.h"

namespace insitu {

/// As `choose_tiling`, but for a tile whose work grows with a symbolic extent that it takes whole,
/// such as the length of a softmax. The tiles are also chosen for a far larger extent, and each
/// call works out its own between the two:
///
///   64 rows at a length of 128, and 2 at 8192   =>   min(64, max(2, 16384 // length)) rows
///
/// The leaves are the same at every size, so each sum keeps its order.
Tiling choose_tiling_for_any_size(const Kernel& kernel, const Piece& piece, const Target& target,
                                  const Estimator& estimate);

}  // namespace insitu
