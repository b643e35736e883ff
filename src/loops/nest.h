#pragma once

#include "loops/expression.h"
#include "tile/assignments.h"

namespace insitu::loops {

/// Writes the loops of one leaf. Each point is written once, after all of its reads.
void lower_nest(TaskScope& scope, const tile::Assignment& assignment);
/// Whether a bool body holds at all of its points. It takes `lanes` points of the last axis at a
/// time, and stops at the first where it does not.
Register holds_everywhere(TaskScope& scope, const tile::Assignment& test, int64_t lanes);

}  // namespace insitu::loops
