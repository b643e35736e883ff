#pragma once

#include <string_view>

#include "ops/shape.h"

namespace insitu::ops {

struct Product {
  bool transpose_a = false;  ///< Of its last two dimensions.
  bool transpose_b = false;
  std::optional<DType> dtype;  ///< Both operands are converted to this first.
};
/// NumPy's matmul: leading dimensions broadcast, and either operand may be a vector.
ValueId matmul(Builder& builder, ValueId a, ValueId b, const Product& options = {});

/// NumPy's einsum, with ellipses and implicit outputs.
ValueId einsum(Builder& builder, std::string_view equation, const ValueIds& operands);

}  // namespace insitu::ops
