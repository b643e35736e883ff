#pragma once

#include "loops/expression.h"

namespace insitu::loops {

/// The part of one axis that a nest covers.
struct Span {
  Index first;
  Index count;  ///< May be zero or less.
  Index most;   ///< A bound on `count` that holds no axis.
};

/// Writes the loops that run `piece` over `spans`, into the buffer `destination`.
///
/// Each point is written once, after all its reads, and with no partial sum ever in the buffer.
void lower_nest(TaskScope& scope, const Piece& piece, Source destination,
                const std::vector<Span>& spans, const NestSchedule& nest);

}  // namespace insitu::loops
