#pragma once

#include <map>

#include "loops/frame.h"

namespace insitu::loops {

constexpr int64_t kCacheLineBytes = 64;

/// Where a task finds one of its kernel's tensors.
struct Buffer {
  TensorType type;
  Register base;
  Index offset;     ///< Of the element at index zero, from `base`.
  Indices strides;  ///< In bytes.
  Register tag;     ///< The value's number or the stage's, if the sanitizer watches it.
  bool is_stage = false;
  bool is_streamed = false;  ///< By the leaf in hand.
};

/// The lanes of the vectors in an expression.
struct Lanes {
  Index lane;  ///< The axis that stands for the lane numbers; 0 in scalar code.
  int32_t count = 1;
  Register mask;  ///< The lanes that are real; nothing if all are.
};

/// One place in a buffer, or one for each lane.
struct Location {
  Index bytes;     ///< From the buffer's base.
  Index position;  ///< In row-major bytes. Only for the sanitizer, and otherwise 0.

  /// Whether it lies this many bytes after `first`, also for the sanitizer.
  bool follows(const Location& first, int64_t distance) const {
    return bytes == first.bytes + distance &&
           (position == first.position + distance || (position == 0 && first.position == 0));
  }
};

Location locate(const Buffer& buffer, const Indices& indices);

/// Gives a single lane where all lanes read one element. At least one lane must be real.
/// `unchanging` says that the task writes none of these elements before it reads them.
Register read(Frame& frame, const Buffer& buffer, const Location& at, const Lanes& lanes,
              bool unchanging);
void write(Frame& frame, const Buffer& buffer, const Location& at, const Lanes& lanes,
           Register value);

/// The run of elements, `width` bytes each, that starts where one lane of `at` is.
Location across(const Location& at, const Lanes& lanes, int64_t lane, int64_t width);
/// Of as many vectors as each has lanes.
void transpose(std::vector<Register>& vectors);

}  // namespace insitu::loops
