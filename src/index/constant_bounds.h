#pragma once

#include <optional>

#include "index/index.h"

namespace insitu {

/// Both are included.
struct ConstantBounds {
  int64_t lowest = 0;
  int64_t highest = 0;
};

/// Holds each value that `a` can take, by interval arithmetic. Nothing if either end is unknown.
std::optional<ConstantBounds> constant_bounds(const Index& a);

}  // namespace insitu
