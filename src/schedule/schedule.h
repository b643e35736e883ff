#pragma once

#include <functional>

#include "target/target.h"
#include "tile/program.h"

namespace insitu {

/// Gives a size's value with every symbol at its typical one.
using Estimator = std::function<int64_t(const Index&)>;

/// Chooses tiles from the shapes and the target. Code is right for operands of any strides, and
/// fastest where the last dimension is contiguous.
tile::Schedule choose_schedule(const Kernel& kernel, const Target& target,
                               const Estimator& estimate);

/// Each piece in one tile, with each stage whole and in bytes of its own: slow, but evidently
/// right.
tile::Schedule plain_schedule(const Kernel& kernel, const Target& target,
                              const Estimator& estimate);

}  // namespace insitu
