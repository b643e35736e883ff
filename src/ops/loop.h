#pragma once

#include <functional>

#include "ops/block.h"

namespace insitu::ops {

/// Gives the carried tensors after `trips` trips of `body`, which takes the number of the trip and
/// their values, and gives their next values, of the same types.
ValueIds counted_loop(Builder& builder, const Index& trips, const ValueIds& initial,
                      const std::function<ValueIds(const Index& trip, const ValueIds&)>& body);

/// The slice of `x` at `position` along `axis`, without that axis. `position` must be in range.
ValueId row_at(Builder& builder, ValueId x, size_t axis, const Index& position);
/// `x`, with `row` in place of that slice.
ValueId with_row(Builder& builder, ValueId x, size_t axis, const Index& position, ValueId row);

}  // namespace insitu::ops
