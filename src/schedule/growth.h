#pragma once

#include "schedule/tiling.h"

namespace insitu {

/// As `choose_tiling`, but for a tile whose work grows with a symbolic extent that it takes whole,
/// such as the length of a softmax. The tiles are also chosen for a far larger extent, and each
/// call works out its own between the two:
///
///   64 rows at a length of 128, and 2 at 8192   =>   min(64, max(2, 16384 // length)) rows
///
/// A product's symbolic rows are then divided evenly:
///
///   257 rows, at most 85 to a tile   =>   65 + 65 + 65 + 62, and not 85 + 85 + 85 + 2
///
/// The leaves are the same at every size, so each sum keeps its order.
Tiling choose_tiling_for_any_size(const Kernel& kernel, const Piece& piece, const Target& target,
                                  const Estimator& estimate);

}  // namespace insitu
