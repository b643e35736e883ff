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

/// A convolution whose taps are moved by `offsets`, [batch, offset groups * taps * rank,
/// outputs...], and weighted by `mask`, [batch, offset groups * taps, outputs...].
ValueId deformable_convolution(Builder& builder, ValueId x, ValueId weight, ValueId offsets,
                               std::optional<ValueId> mask, const Convolution& options,
                               int64_t offset_groups);

}  // namespace insitu::ops
