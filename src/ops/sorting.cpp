#include "ops/sorting.h"

#include <utility>

#include "ops/indexing.h"
#include "ops/reduction.h"

namespace insitu::ops {

ValueId argsort(Builder& builder, ValueId x, int64_t axis, bool descending) {
  const size_t rank = builder.rank(x);
  const size_t d = resolve_axis(builder, axis, rank);
  if (d + 1 < rank) {
    Axes swap = axes_from(0, rank);
    std::swap(swap[d], swap.back());
    return permute(builder, argsort(builder, permute(builder, x, swap), -1, descending), swap);
  }
  const Indices& shape = builder.shape(x);
  const Indices parameters{static_cast<int64_t>(builder.dtype(x)), product(removed(shape, d)),
                           shape[d], descending ? 1 : 0};
  return builder.add({.op = BuiltinCall{Builtin::ArgSort, parameters}, .operands = {x}},
                     {{DType::I64, shape}})[0];
}

ValueId sort(Builder& builder, ValueId x, int64_t axis, bool descending) {
  return gather_elements(builder, x, argsort(builder, x, axis, descending), axis);
}

TopK top_k(Builder& builder, ValueId x, const Index& k, int64_t axis, bool largest) {
  const Indices& shape = builder.shape(x);
  const size_t d = resolve_axis(builder, axis, shape.size());
  builder.require_at_most(0, k, "k is negative");
  builder.require_at_most(k, shape[d], fmt::format("k exceeds dimension {}", d));
  ValueId indices;
  if (k == 1 && largest) {
    indices = arg_extreme(builder, ScalarOp::Max, x, {.axis = axis, .keep_dims = true});
  } else {
    const ValueId order = argsort(builder, x, axis, largest);
    indices = builder.compute(replaced(shape, d, k),
                              [&](const Indices& i) { return builder.at(order, i); });
  }
  return {gather_elements(builder, x, indices, axis), indices};
}

}  // namespace insitu::ops
