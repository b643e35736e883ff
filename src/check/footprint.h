#pragma once

#include <vector>

#include "plan/facts.h"

namespace insitu::check {

/// The bytes that an address can start at, as its axes range, and the `width` that follow each.
class Footprint {
 public:
  struct Dimension {
    Index count;
    Index step;
    bool operator==(const Dimension&) const = default;
  };

  Footprint(Index start, const Index& width, const std::vector<Dimension>& dimensions);
  /// Nothing if the address is not linear in its axes.
  static std::optional<Footprint> of_address(const Index& address, int64_t width);

  // Each of these is true only if it holds at every size.
  bool is_apart_from(const Footprint& other, const SizeFacts& facts) const;
  bool has_no_repeats(const SizeFacts& facts) const;
  bool lies_within(const Index& bytes, const SizeFacts& facts) const;
  /// Whether copies of this and `other`, repeated together along `grid`, never meet another copy.
  bool tiles_with(const Footprint& other, std::vector<Dimension> grid,
                  const SizeFacts& facts) const;

 private:
  void join_dimensions();
  bool interleaves(const Footprint& other, const Index& period, const SizeFacts& facts) const;
  std::optional<std::vector<int64_t>> list_runs() const;

  Index start_;
  Index length_;                       ///< From the first byte to past the last.
  std::vector<Dimension> dimensions_;  ///< The first is a run of bytes.
  bool is_empty_ = false;
  bool is_broadcast_ = false;
  bool is_rising_ = true;  ///< No step can be negative.
};

}  // namespace insitu::check
