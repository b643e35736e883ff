#pragma once

#include "ops/shape.h"

namespace insitu::ops {

/// How a window slides over the spatial dimensions of a tensor [batch, channel, spatial...].
/// Each list has an entry for each spatial dimension, or is empty for its default.
struct Window {
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  Indices pad_before;
  Indices pad_after;
};

/// `window` with its defaults filled in and its entries checked.
Window complete(const Builder& builder, Window window, size_t spatial_rank);

enum class OddPadding : uint8_t { After, Before };
/// `window` with the padding that gives ceil(size / stride) outputs for these spatial sizes.
Window with_same_padding(const Builder& builder, Window window, const Indices& sizes,
                         const Indices& kernel, OddPadding odd);

/// The distance from a window's first element to just past its last.
Index dilated(const Index& kernel, int64_t dilation);
/// The count of places for a complete window in each spatial dimension.
Indices window_counts(Builder& builder, const Indices& sizes, const Indices& kernel,
                      const Window& window);
/// The dimensions after the batch and the channel, or their indices.
Indices spatial(const Indices& list);
/// Where a complete window at `output` has its element `tap`, in the padded tensor.
Indices window_position(const Window& window, const Indices& output, const Indices& tap);
/// `x` with `fill` around its spatial dimensions, as one piece; `x` itself if there is no padding.
ValueId pad_for_window(Builder& builder, ValueId x, const Window& window, const Scalar& fill);

}  // namespace insitu::ops
