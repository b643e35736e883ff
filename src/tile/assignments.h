#pragma once

#include <vector>

#include "tile/program.h"

/// What each statement means, for the interpreter and for lowering alike.
namespace insitu::tile {

/// Runs `piece` at each point of `box` that is within `bounds`, into the buffer of `destination`.
/// The piece may read that buffer, at the element that it writes.
struct Assignment {
  Source destination;
  Piece piece;
  Box box;
  std::vector<Bounds> bounds;
  const LoopNest* nest = nullptr;

  /// The first of the points along an axis, and their count, which may be zero or less.
  Range points_along(size_t axis) const;
};

std::vector<Assignment> assignments_of(const Schedule& schedule, size_t piece,
                                       const Compute& compute);
/// What starts the accumulator, and what adds a chunk to it.
Assignment start_of(const Schedule& schedule, size_t piece, const Accumulate& accumulate);
std::vector<Assignment> assignments_of(const Schedule& schedule, size_t piece,
                                       const Accumulate& accumulate, const ChunkLoop& loop);

/// The reduction of a body that an accumulator can hold: a Reduce, or the larger of a maximum and a
/// constant. Otherwise nothing.
Scalar accumulable_reduction(const Scalar& body);

/// [0, extent) for each axis.
std::vector<Bounds> bounds_of(const Indices& axes);

}  // namespace insitu::tile
