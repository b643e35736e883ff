#pragma once

#include <optional>

#include "ops/window.h"

/// Data is [batch, channel, spatial...], with any count of spatial dimensions. For another layout,
/// permute before and after.
namespace insitu::ops {

struct Convolution {
  Window window;
  int64_t groups = 1;
  std::optional<DType> dtype;  ///< Both operands are converted to this first.
};

/// `weight` is [outputs, channels / groups, kernel...].
ValueId convolution(Builder& builder, ValueId x, ValueId weight, const Convolution& options);

/// `weight` is [channels, outputs / groups, kernel...]. The window's padding is cut from the
/// result, and a negative amount extends it: subtract an output padding from `pad_after`.
ValueId transposed_convolution(Builder& builder, ValueId x, ValueId weight,
                               const Convolution& options);

/// Adds a vector along dimension 1.
ValueId add_bias(Builder& builder, ValueId x, ValueId bias);

}  // namespace insitu::ops
