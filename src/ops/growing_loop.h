#pragma once

#include "ops/block.h"

namespace insitu::ops {

/// Takes the carried tensors, of which the first says whether to go on. Gives their next values,
/// and then a row of each output that is stacked over the trips.
using TripBody = std::function<ValueIds(const Index& trip, const ValueIds& carried)>;
/// Runs a loop whose carried tensors keep their shapes. Gives their last values, then any others.
using LoopRunner = std::function<ValueIds(const ValueIds& initial, const TripBody& body)>;

/// Runs a loop whose carried tensors change their sizes, as one whose tensors do not. Each lies in
/// a corner of a larger tensor, and its sizes are carried beside it.
///
///   carry x: [n, 4]   =>   carry room: [capacity, 4], n;  x = room[:n]
///
/// Where a loop makes all of its `trips` and each adds the same, the capacity is their sum.
/// Otherwise `rehearse` runs it, with a capacity that doubles until all fits, before `run` does.
ValueIds growing_loop(Builder& builder, const Scalar& trips, const ValueIds& initial,
                      const TripBody& body, const LoopRunner& rehearse, const LoopRunner& run);

}  // namespace insitu::ops
