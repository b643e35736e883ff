#pragma once

#include <cstdint>

#include "support/error.h"

namespace insitu {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw Error("a size does not fit in 64 bits");
  return sum;
}

inline int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw Error("a size does not fit in 64 bits");
  return product;
}

/// Rounds towards minus infinity. Division by zero gives zero.
inline int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_multiply(a, -1);
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

inline int64_t ceil_divide(int64_t a, int64_t b) { return -floor_divide(-a, b); }

inline int64_t round_up(int64_t a, int64_t multiple) {
  return checked_multiply(ceil_divide(a, multiple), multiple);
}

}  // namespace insitu
