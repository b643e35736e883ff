#pragma once

#include <functional>

#include "ops/window.h"

/// Data is [batch, channel, spatial...]. Global pooling is `mean` or `reduce`.
namespace insitu::ops {

struct Pool {
  Indices kernel;
  Window window;
  /// Keeps a last window that overhangs, unless it would start in the padding after the data.
  bool ceil_mode = false;
};

ValueId max_pool(Builder& builder, ValueId x, const Pool& pool);
/// Where each of `maxima = max_pool(x, pool)` first occurs, as an int64 position in all of `x`.
/// `column_major` reverses the order of the spatial dimensions in that position.
ValueId max_pool_positions(Builder& builder, ValueId x, ValueId maxima, const Pool& pool,
                           bool column_major = false);
ValueId sum_pool(Builder& builder, ValueId x, const Pool& pool);
ValueId average_pool(Builder& builder, ValueId x, const Pool& pool, bool count_padding);
/// Output i averages [floor(i * size / outputs), ceil((i + 1) * size / outputs)).
ValueId adaptive_average_pool(Builder& builder, ValueId x, const Indices& outputs);

}  // namespace insitu::ops
