#pragma once

#include "graph/builder.h"

/// Operators that pool regions of a tensor [batch, channel, height, width] into bins.
namespace insitu::ops {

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

}  // namespace insitu::ops
