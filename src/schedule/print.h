#pragma once

#include <string>
#include <vector>

#include "schedule/schedule.h"

namespace insitu {

/// A line for each stage that a piece's tile computes, and one for the tile itself:
///
///   local0: window [1, 9, 58, 64], slides, 1 x 1 vectors of 8 along [3]
///   tile [1, 7, 56, 32] of 16, 6 x 2 vectors of 8 along [3], rows [1, 2], prefetch
std::vector<std::string> describe(const PieceSchedule& schedule);

}  // namespace insitu
