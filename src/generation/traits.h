#pragma once

#include <set>

#include "session/source.h"

namespace insitu::generation {

/// How a decoder's results for a token depend on more than the tokens before it.
struct Traits {
  /// The lengths past which it takes another branch, as for a second table of rotary angles. The
  /// caches of a text up to such a length are of no use to a longer one.
  std::set<int64_t> switches;
  /// Whether it rounds all of a call's data by one scale, so that the texts of a batch would
  /// change each other.
  bool mixes_rows = false;
};

Traits traits_of(const PinnedSource& decoder);

}  // namespace insitu::generation
