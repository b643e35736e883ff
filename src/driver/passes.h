#pragma once

#include <vector>

#include "transform/optimize.h"

namespace insitu {

/// The passes of an optimised build, in order. `-O0` runs none.
const std::vector<Pass>& optimization_passes();

}  // namespace insitu
