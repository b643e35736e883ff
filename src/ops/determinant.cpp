#include "ops/determinant.h"

#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/loop.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "ops/shape.h"

namespace insitu::ops {
namespace {

/// Clears column `k` below the diagonal of each matrix, and multiplies its determinant by the
/// pivot.
ValueIds eliminate_column(Builder& builder, const Index& k, ValueId matrices, ValueId so_far) {
  const Indices& shape = builder.shape(matrices);
  const ValueId magnitudes = builder.compute({shape[0], shape[1]}, [&](const Indices& i) {
    const Scalar magnitude = unary(ScalarOp::Abs, builder.at(matrices, {i[0], i[1], k}));
    return select(less(index_value(i[1]), index_value(k)), like(magnitude, -1), magnitude);
  });
  const ValueId pivots = arg_extreme(builder, ScalarOp::Max, magnitudes, {.axis = 1});
  const ValueId swapped = builder.compute(shape, [&](const Indices& i) {
    const Scalar pivot = builder.at(pivots, {i[0]});
    const Scalar row = index_value(i[1]);
    const Scalar from =
        select(equal(row, index_value(k)), pivot, select(equal(row, pivot), index_value(k), row));
    return lookup(from, shape[1],
                  [&](const Index& r) { return builder.at(matrices, {i[0], r, i[2]}); });
  });
  const ValueId reduced = builder.compute(shape, [&](const Indices& i) {
    const Scalar pivot = builder.at(swapped, {i[0], k, k});
    const Scalar factor = builder.at(swapped, {i[0], i[1], k}) / pivot;
    const Scalar element = builder.at(swapped, i);
    const Scalar applies = less(index_value(k), index_value(i[1])) & ~equal(pivot, like(pivot, 0));
    return select(applies, element - factor * builder.at(swapped, {i[0], k, i[2]}), element);
  });
  const ValueId products = builder.compute({shape[0]}, [&](const Indices& i) {
    const Scalar next = builder.at(so_far, i) * builder.at(swapped, {i[0], k, k});
    return select(equal(builder.at(pivots, i), index_value(k)), next, -next);
  });
  return {reduced, products};
}

}  // namespace

ValueId determinant(Builder& builder, ValueId x) {
  require_float(builder, x);
  require_min_rank(builder, x, 2, "the input");
  const Indices& shape = builder.shape(x);
  const size_t rank = shape.size();
  const Index size = same_size(builder, shape[rank - 2], shape[rank - 1], "the rows and columns");
  const Indices batch = sublist(shape, 0, rank - 2);
  const DType working = working_type(builder.dtype(x));
  const ValueIds initial = {
      reshape(builder, cast(builder, x, working), {product(batch), size, size}),
      full(builder, {product(batch)}, number(working, 1))};
  const ValueIds last =
      counted_loop(builder, size, initial, [&](const Index& k, const ValueIds& carried) {
        return eliminate_column(builder, k, carried[0], carried[1]);
      });
  return cast(builder, reshape(builder, last[1], batch), builder.dtype(x));
}

}  // namespace insitu::ops
