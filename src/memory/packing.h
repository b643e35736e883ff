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

}  // namespace insitu::memory
