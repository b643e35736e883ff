#pragma once

#include "tile/assignments.h"

/// When a chunk of attention is masked for all the rows of a tile, and so adds nothing.
namespace insitu::tile {

/// In a stage that is exp(x - maximum), perhaps times a factor: the load of the maximum, if that is
/// of a stage. Otherwise nothing.
Scalar subtracted_maximum(const Scalar& powers);
/// The x of such a stage.
Scalar score_of(const Scalar& powers);

/// Whether the element of a stage of powers is 0 because of a mask, which the operands and the
/// indices alone decide. A mask selects or adds minus infinity, or a number near the lowest float.
/// The score before its mask is taken to be under 1e36, and the maximum is that of earlier chunks.
///
/// It gives nothing if the scores are not a stage that masks a sum of products.
Scalar is_masked(const Kernel& kernel, size_t powers);

/// The points that a loop tests before it skips a chunk, with that test as their body.
Assignment mask_test(const Schedule& schedule, size_t piece, const ChunkLoop& loop);

}  // namespace insitu::tile
