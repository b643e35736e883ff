#pragma once

#include "graph/builder.h"

namespace insitu::ops {

/// All but `slices` are int64 vectors.
struct Distinct {
  ValueId slices;
  ValueId first_positions;  ///< Where each first occurs in the input.
  ValueId inverse;          ///< For each slice of the input, its position in `slices`.
  ValueId counts;
};

/// The distinct slices along `axis`, in lexicographic order if `sorted`, and otherwise in the order
/// of their first occurrence. Binds a new size.
Distinct distinct_slices(Builder& builder, ValueId x, int64_t axis, bool sorted);

}  // namespace insitu::ops
