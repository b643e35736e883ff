#pragma once

#include "loops/expression.h"
#include "tile/assignments.h"

namespace insitu::loops {

/// Writes the loops of one leaf. Each point is written once, after all of its reads.
void lower_nest(TaskScope& scope, const tile::Assignment& assignment);

}  // namespace insitu::loops
