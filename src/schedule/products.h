#pragma once

#include <string_view>

#include "schedule/machine.h"
#include "tile/program.h"

/// The instructions that multiply and add, by CPU feature.
namespace insitu::machine {

/// How a CPU adds a vector of products to a sum.
struct ProductInstruction {
  tile::Dot dot;
  DType sum;
  std::string_view feature;  ///< Empty for the portable form.
  std::string_view name;
  double slots = 1;  ///< On the vector ports, with the addition.
};
ProductInstruction product_instruction(tile::Dot dot, DType sum, const Target& target);

}  // namespace insitu::machine
