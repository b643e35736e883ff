#pragma once

#include <optional>

#include "kernel/scalar.h"

namespace insitu {

/// The whole numbers from `low` to `high`.
struct ValueRange {
  int64_t low = 0;
  int64_t high = 0;

  /// Of an integer type of at most 32 bits.
  static ValueRange of(DType dtype);
  bool fits(DType dtype) const { return low >= of(dtype).low && high <= of(dtype).high; }
  bool fits_byte() const { return fits(DType::U8) || fits(DType::I8); }
  int64_t magnitude() const { return std::max(-low, high); }
};

/// The values that an expression evidently has, if they are whole numbers of at most 32 bits. It
/// may be a float that was converted from such a number.
std::optional<ValueRange> value_range(const Scalar& x);

}  // namespace insitu
