#pragma once

#include "ops/shape.h"

/// Equal elements keep their order in both directions, and NaN is the largest value.
namespace insitu::ops {

/// In int64.
ValueId argsort(Builder& builder, ValueId x, int64_t axis, bool descending);
ValueId sort(Builder& builder, ValueId x, int64_t axis, bool descending);

struct TopK {
  ValueId values;
  ValueId indices;
};
TopK top_k(Builder& builder, ValueId x, const Index& k, int64_t axis, bool largest);

}  // namespace insitu::ops
