#pragma once

#include <optional>
#include <vector>

#include "kernel/scalar.h"

namespace insitu {

/// One element, known at compile time: a constant, or else `numerator / denominator` over sizes.
struct Symbolic {
  DType dtype = DType::I64;
  std::optional<uint64_t> bits;  ///< As ScalarNode::bits.
  Index numerator;               ///< For a bool, 0 or 1.
  int64_t denominator = 1;       ///< A power of two; 1 unless the element is a float.

  /// The value of an integer or a bool.
  std::optional<Index> as_index() const;
  /// An integer or a bool that has this value.
  static Symbolic of(DType dtype, const Index& value);
};

/// A result neither wraps, rounds nor divides by zero while `value` is at most `limit`.
struct ExactWhile {
  Index value;
  Index limit;
};

/// The result of an operation from Select on, if index arithmetic can express it. What that rests
/// on is appended to `conditions`. Throws Error if the arithmetic overflows.
std::optional<Symbolic> apply_symbolically(ScalarOp op, DType result,
                                           const std::vector<Symbolic>& arguments,
                                           std::vector<ExactWhile>& conditions);

}  // namespace insitu
