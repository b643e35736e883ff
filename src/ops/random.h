#pragma once

#include "graph/builder.h"

/// Counter-based random numbers: an element is SplitMix64 of the seed and its row-major position.
/// So these are pure like any other operator, and give the same numbers at every call.
namespace insitu::ops {

ValueId random_uniform(Builder& builder, const TensorType& type, uint64_t seed, double low,
                       double high);
ValueId random_normal(Builder& builder, const TensorType& type, uint64_t seed, double mean,
                      double deviation);

}  // namespace insitu::ops
