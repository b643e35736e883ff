#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "memory/timeline.h"

namespace insitu::memory {

/// The live bytes at each time, with logarithmic updates and queries.
class Profile {
 public:
  explicit Profile(Time length) : length_(length), nodes_(4 * static_cast<size_t>(length)) {}

  void add(const Interval& when, int64_t bytes) {
    if (bytes != 0 && !when.empty()) add(1, {0, length_ - 1}, when, bytes);
  }
  int64_t peak(const Interval& when) const { return peak(1, {0, length_ - 1}, when); }
  int64_t peak() const { return nodes_[1].peak; }

 private:
  struct TreeNode {
    int64_t added = 0;  ///< To its whole range.
    int64_t peak = 0;   ///< With `added`, and without what its ancestors add.
  };

  void add(size_t node, Interval range, const Interval& when, int64_t bytes) {
    if (when.last < range.first || range.last < when.first) return;
    if (when.contains(range)) {
      nodes_[node].added += bytes;
      nodes_[node].peak += bytes;
      return;
    }
    Time middle = (range.first + range.last) / 2;
    add(2 * node, {range.first, middle}, when, bytes);
    add(2 * node + 1, {middle + 1, range.last}, when, bytes);
    nodes_[node].peak =
        nodes_[node].added + std::max(nodes_[2 * node].peak, nodes_[2 * node + 1].peak);
  }

  int64_t peak(size_t node, Interval range, const Interval& when) const {
    if (when.last < range.first || range.last < when.first) return INT64_MIN;
    if (when.contains(range)) return nodes_[node].peak;
    Time middle = (range.first + range.last) / 2;
    return nodes_[node].added + std::max(peak(2 * node, {range.first, middle}, when),
                                         peak(2 * node + 1, {middle + 1, range.last}, when));
  }

  Time length_;
  std::vector<TreeNode> nodes_;
};

}  // namespace insitu::memory
