#pragma once

#include <optional>
#include <vector>

#include "graph/size_facts.h"

namespace insitu {

/// `extent` copies of something, `stride` bytes apart.
struct ByteSpan {
  Index extent;
  Index stride;
  bool operator==(const ByteSpan&) const = default;
};

/// The bytes offset + [0, run) + the sum of each span's [0, extent) * stride.
///
/// Strides are positive, and spans that continue one another are merged, so a dense tensor is one
/// run whatever its shape and the order of its dimensions.
struct ByteSet {
  Index offset;
  Index run;
  std::vector<ByteSpan> spans;
  Index end;             ///< One past the last byte.
  bool empty = false;    ///< At every size.
  bool repeats = false;  ///< A stride was zero.
  bool unknown = false;  ///< A stride's sign is not known, so `offset` and `end` bound nothing.
};

ByteSet make_byte_set(const Index& offset, const Index& run, std::vector<ByteSpan> spans);
ByteSet make_byte_set(const Index& offset, const Index& run, const Indices& extents,
                      const Indices& strides);

/// False only if the sets share no byte at any size: even and odd rows don't.
bool may_overlap(const ByteSet& a, const ByteSet& b, const SizeFacts& facts);

/// True only if no byte is reached twice.
bool is_injective(const ByteSet& set, const SizeFacts& facts);

/// True only if the set lies within [0, bytes).
bool fits_within(const ByteSet& set, const Index& bytes, const SizeFacts& facts);

/// A set that holds both, if one can be named.
std::optional<ByteSet> enclose(const ByteSet& a, const ByteSet& b, const SizeFacts& facts);

}  // namespace insitu
