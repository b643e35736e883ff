#pragma once

#include <optional>
#include <vector>

#include "memory/arrangement.h"

namespace insitu::memory {

/// Sends each byte of a buffer to where a link wants it. The link's `from` must walk all of it.
class AddressMap {
 public:
  explicit AddressMap(const Link& link);

  /// The region's image, if plain strides can describe it.
  std::optional<Region> apply(const TensorType& type, const Region& region) const;

 private:
  /// One digit of a byte's position in the buffer.
  struct Level {
    Index extent;
    Index from;
    Index to;
  };

  Link link_;
  Index offset_;
  std::vector<Level> levels_;  ///< Innermost first.
  bool is_complete_ = true;
};

}  // namespace insitu::memory
