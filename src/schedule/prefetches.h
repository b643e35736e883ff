#pragma once

#include "schedule/chunks.h"
#include "target/target.h"
#include "tile/program.h"

namespace insitu {

/// A stage that only copies or transforms a large operand would wait for each line of it, while a
/// product leaves the memory idle. So the product that runs before such a stage, be it in the chunk
/// or the tile before, is given the stage's windows to fetch.
void add_prefetches(tile::Program& program, const Kernel& kernel, const Target& target,
                    const Estimator& estimate);

}  // namespace insitu
