#pragma once

#include <optional>
#include <vector>

#include "memory/packing.h"

namespace insitu::memory {

/// Offsets that fit `capacity`, if a search of about this many steps finds any.
std::optional<std::vector<int64_t>> search_packing(const std::vector<PackItem>& items,
                                                   int64_t capacity, int64_t steps);

}  // namespace insitu::memory
