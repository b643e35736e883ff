#pragma once

#include <cstddef>
#include <vector>

#include "memory/packing.h"

namespace insitu::memory {

/// Which items lie below which, which gives disjoint offsets at any sizes.
struct Stacking {
  std::vector<size_t> rising;  ///< The items, each after those below it.
  /// By position in `rising`: the lower positions that it rests on. Only neighbours are linked, as
  /// the rest follows, so there are at most two links for each item.
  std::vector<std::vector<size_t>> below;
  /// Those that it makes use of. Their items are not linked, so the next neighbours are.
  std::vector<PackOverlap> overlaps;
};

/// The stacking of a packing, which may make use of these overlaps, but of only one at any time.
Stacking stacking_of(const std::vector<PackItem>& items, const std::vector<int64_t>& offsets,
                     const std::vector<PackOverlap>& overlaps = {});

/// `problems` are the same items at several sizes, the typical ones first. Of the stackings that
/// are as good as any at those, give or take 1%, this is the best at its worst size.
Stacking choose_stacking(const std::vector<std::vector<PackItem>>& problems);

}  // namespace insitu::memory
