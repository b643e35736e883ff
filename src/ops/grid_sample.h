#pragma once

#include "ops/convolution.h"
#include "ops/resize.h"

/// Operators that read a tensor [batch, channel, spatial...] at positions that data gives.
namespace insitu::ops {

enum class Outside : uint8_t { Zeros, Border, Reflection };

struct GridSample {
  Interpolation interpolation = Interpolation::Linear;
  Outside outside = Outside::Zeros;
  bool align_corners = false;
};

/// `grid` is [batch, outputs..., spatial rank]: positions in [-1, 1], the innermost axis first.
ValueId grid_sample(Builder& builder, ValueId x, ValueId grid, const GridSample& options);

/// The grid that the matrices `theta`, [batch, rank, rank + 1], make of an image of these sizes.
ValueId affine_grid(Builder& builder, ValueId theta, const Indices& sizes, bool align_corners);

struct RoiAlign {
  Index height;
  Index width;
  int64_t samples = 0;  ///< Along each side of a bin; 0 takes one for each pixel.
  double spatial_scale = 1;
  bool half_pixel = true;
  bool take_max = false;  ///< The largest weighted pixel, in place of the mean.
};

/// `boxes` is [count, 4], as x1, y1, x2, y2; `images` gives the batch entry of each.
ValueId roi_align(Builder& builder, ValueId x, ValueId boxes, ValueId images,
                  const RoiAlign& options);

/// The largest pixel in each bin of each region. `regions` is [count, 5]: the batch entry, and then
/// x1, y1, x2, y2, which are scaled and rounded to whole pixels. An empty bin gives 0.
ValueId roi_max_pool(Builder& builder, ValueId x, ValueId regions, const Indices& bins,
                     double spatial_scale);

/// A convolution whose taps are moved by `offsets`, [batch, offset groups * taps * rank,
/// outputs...], and weighted by `mask`, [batch, offset groups * taps, outputs...].
ValueId deformable_convolution(Builder& builder, ValueId x, ValueId weight, ValueId offsets,
                               std::optional<ValueId> mask, const Convolution& options,
                               int64_t offset_groups);

}  // namespace insitu::ops
