#pragma once

#include <string_view>

#include "schedule/machine.h"
#include "tile/dot.h"

/// The instructions that multiply and add, by CPU feature.
namespace insitu::machine {

/// How a CPU adds a vector of products to a sum.
struct ProductInstruction {
  tile::Dot dot;
  DType sum;
  std::string_view feature;  ///< Empty for any CPU.
  std::string_view name;
  double slots = 1;  ///< On the vector ports, with the addition.
};
ProductInstruction product_instruction(tile::Dot dot, DType sum, const Target& target);

/// The fastest dot product that multiplies such integers exactly. Every CPU has one for int16.
tile::Dot integer_dot(const ValueRange& a, const ValueRange& b, const Target& target);
/// The fastest that can take a reduction as it stands, if any can.
tile::Dot dot_for(const Scalar& sum, const Target& target);
/// Whether the CPU's dot products of bytes take one unsigned operand, and not two signed ones.
bool mixes_signs(const Target& target);
bool has_fast_bfloat16(const Target& target);

}  // namespace insitu::machine
