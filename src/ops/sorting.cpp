#include "ops/sorting.h"

#include <utility>

#include "ops/indexing.h"
#include "ops/reduction.h"

namespace insitu::ops {
namespace {

ValueId first_in_order(Builder& builder, ValueId x, size_t d, bool descending, const Index& count) {
  const size_t rank = builder.rank(x);
  if (d + 1 < rank) {
    Axes swap = axes_from(0, rank);
    std::swap(swap[d], swap.back());
    const ValueId rows = permute(builder, x, swap);
    return permute(builder, first_in_order(builder, rows, rank - 1, descending, count), swap);
  }
  const Indices& shape = builder.shape(x);
  const Indices parameters{static_cast<int64_t>(builder.dtype(x)), product(removed(shape, d)),
                           shape[d], descending ? 1 : 0, count};
  return builder.add({.op = BuiltinCall{Builtin::TopK, parameters}, .operands = {x}},
                     {{DType::I64, replaced(shape, d, count)}})[0];
}

}  // namespace

ValueId argsort(Builder& builder, ValueId x, int64_t axis, bool descending) {
  const size_t d = resolve_axis(builder, axis, builder.rank(x));
  return first_in_order(builder, x, d, descending, builder.shape(x)[d]);
}

ValueId sort(Builder& builder, ValueId x, int64_t axis, bool descending) {
  return gather_elements(builder, x, argsort(builder, x, axis, descending), axis);
}

TopK top_k(Builder& builder, ValueId x, const Index& k, int64_t axis, bool largest) {
  const Indices& shape = builder.shape(x);
  const size_t d = resolve_axis(builder, axis, shape.size());
  builder.require_at_most(0, k, "k is negative");
  builder.require_at_most(k, shape[d], fmt::format("k exceeds dimension {}", d));
  const ValueId indices =
      k == 1 && largest ? arg_extreme(builder, ScalarOp::Max, x, {.axis = axis, .keep_dims = true})
                        : first_in_order(builder, x, d, largest, k);
  return {gather_elements(builder, x, indices, axis), indices};
}

}  // namespace insitu::ops
