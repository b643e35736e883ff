#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace insitu::memory {

/// A buffer that is alive in [start, end). Sizes are positive; offsets are sums of them, so they
/// keep any alignment that all sizes have.
struct PackItem {
  int64_t bytes = 0;
  int64_t start = 0;
  int64_t end = 0;
};

/// `upper` may start within `lower`, though at least `distance` bytes above its start.
struct PackOverlap {
  size_t lower = 0;
  size_t upper = 0;
  int64_t distance = 0;
};

struct Packing {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  int64_t bound = 0;  ///< The peak of live bytes, which no packing can beat.
};

struct PackOptions {
  std::optional<int64_t> goal;  ///< A size that is good enough. By default, the bound.
  /// The work that the exact search may do. It is no time limit, so results are reproducible.
  int64_t search_steps = 20'000'000;
};

/// Calls `visitor(item, starts)` in the order of time, ends before starts.
void sweep_items(const std::vector<PackItem>& items,
                 const std::function<void(size_t, bool)>& visitor);
/// The peak of live bytes.
int64_t peak_of(const std::vector<PackItem>& items);

/// Gives offsets such that items that are alive together share no byte.
Packing pack(const std::vector<PackItem>& items, const PackOptions& options = {});

/// The same, but for these overlaps. It tries orders of the items until one gives `goal` bytes or
/// its budget is spent, and gives nothing if there are too many items to try.
std::optional<Packing> pack_overlapping(const std::vector<PackItem>& items,
                                        const std::vector<PackOverlap>& overlaps, int64_t goal);

}  // namespace insitu::memory
