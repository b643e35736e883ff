#pragma once

#include <vector>

#include "graph/builder.h"
#include "relax/object.h"

namespace insitu::relax {

/// R.call_tir or R.call_tir_inplace.
struct LoopCall {
  const Function& function;
  Objects arguments;
  std::vector<TensorType> results;
  /// For each result, the argument that it is written over, or -1.
  std::vector<int64_t> destinations;
};

/// Adds a kernel for each store of the function, at the builder's current origin.
///
///   for i, k: c[i] = c[i] + a[i, k]   =>   c[i] = c[i] + sum over k of a[i, k]
///
/// A store into an argument is a pure kernel that requests that argument as its destination.
ValueIds lower_loop_call(Builder& builder, const Module& module, const LoopCall& call);

}  // namespace insitu::relax
