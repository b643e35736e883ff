#pragma once

#include <string_view>

#include "target/target.h"
#include "tile/dot.h"

/// The instructions that multiply and add, by CPU feature.
namespace insitu::machine {

/// How a CPU adds products to a vector of sums, which holds `dot.rows` rows of `columns` columns.
struct Instruction {
  std::string_view name;
  std::string_view feature;  ///< Empty for any CPU.
  Dot dot;
  int64_t columns = 0;         ///< 0 if LLVM makes it of plain arithmetic, at any width.
  double slots = 1;            ///< On the vector ports, with the addition.
  std::string_view intrinsic;  ///< LLVM's name for it, without "llvm.".
};

/// The best instruction for a dot product, or for plain products where `dot` is false.
Instruction instruction_for(Dot dot, DType sum, const Target& target);
/// LLVM's intrinsic for a dot product that gives this many sums. Where there is none, the name is
/// empty, and the code is made of plain arithmetic.
std::string_view intrinsic_for(Dot dot, int64_t sums, const Target& target);

// Each of these gives the fastest dot product that has at most `most_rows` rows, if there is any.

/// One that multiplies such integers exactly. Every CPU has one for int16.
Dot integer_dot(const ValueRange& a, const ValueRange& b, const Target& target, int most_rows = 1);
/// One for bfloat16, that is faster than float32.
Dot bfloat16_dot(const Target& target, int most_rows = 1);
/// One with a single row that can take a reduction as it stands.
Dot dot_for(const Scalar& sum, const Target& target);

/// Whether the CPU's dot products of bytes take one unsigned operand, and not two signed ones.
bool mixes_signs(const Target& target);
inline bool takes_any_signs(const Target& target) { return target.has("i8mm"); }
/// The type in which such data is best multiplied by int8 weights.
DType byte_type_for(const ValueRange& data, const Target& target);
inline bool has_fast_bfloat16(const Target& target) { return bfloat16_dot(target).depth > 1; }

}  // namespace insitu::machine
