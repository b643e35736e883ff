#pragma once

#include <optional>

#include "index/index.h"

namespace insitu::relax {

/// Those of `axes` whose values can be told from the value of `index`. Leaving one out is safe.
Indices axes_told_by(const Index& index, const Indices& axes);

/// The `width` bytes at offset + dot(i, strides), for each i within `extents`.
struct Footprint {
  Index offset;
  Indices extents;
  Indices strides;
  int64_t width = 1;
};

/// The bytes at `position` as its axes vary, or nothing if they do not lie at plain strides.
std::optional<Footprint> footprint_at(const Index& position, int64_t width);

/// The bytes [begin, end).
struct ByteRange {
  Index begin;
  Index end;
};
ByteRange range_of(const Footprint& footprint);

/// True is always a safe answer.
bool may_share_bytes(const Footprint& a, const Footprint& b);

}  // namespace insitu::relax
