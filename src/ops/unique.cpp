#include "ops/unique.h"

#include "ops/creation.h"
#include "ops/indexing.h"
#include "ops/loop.h"
#include "ops/reduction.h"
#include "ops/shape.h"
#include "ops/sorting.h"

namespace insitu::ops {
namespace {

/// The matrix with a row for each slice along `axis`.
ValueId slices_as_rows(Builder& builder, ValueId x, size_t axis) {
  const Indices rest = removed(builder.shape(x), axis);
  return builder.compute({builder.shape(x)[axis], product(rest)}, [&](const Indices& i) {
    return builder.at(x, inserted(delinearize(i[1], rest), axis, i[0]));
  });
}

/// A stable sort by each column, from the last to the first.
ValueId lexicographic_order(Builder& builder, ValueId rows) {
  const Indices& shape = builder.shape(rows);
  if (shape[1] == 1) return argsort(builder, row_at(builder, rows, 1, 0), 0, false);
  const ValueId unsorted = arange(builder, index_value(0), index_value(1), shape[0]);
  return counted_loop(builder, shape[1], {unsorted}, [&](const Index& trip, const ValueIds& order) {
    const ValueId keys = take(builder, row_at(builder, rows, 1, shape[1] - 1 - trip), order[0], 0);
    return ValueIds{take(builder, order[0], argsort(builder, keys, 0, false), 0)};
  })[0];
}

/// 1 for each row that differs from the one before it, and for the first.
ValueId run_openers(Builder& builder, ValueId rows) {
  const Indices& shape = builder.shape(rows);
  return builder.compute({shape[0]}, [&](const Indices& i) {
    const Scalar differs = reduce(ScalarOp::Max, {shape[1]}, [&](const Indices& k) {
      return ~equal(builder.at(rows, {i[0], k[0]}), builder.at(rows, {max(i[0] - 1, 0), k[0]}));
    });
    return cast(DType::I64, differs | equal(index_value(i[0]), index_value(0)));
  });
}

ValueId run_lengths(Builder& builder, ValueId starts, const Index& total) {
  const Index& runs = builder.shape(starts)[0];
  return builder.compute({runs}, [&](const Indices& i) {
    const Scalar end =
        guard(in_range(i[0] + 1, 0, runs), builder.at(starts, {i[0] + 1}), index_value(total));
    return end - builder.at(starts, i);
  });
}

}  // namespace

Distinct distinct_slices(Builder& builder, ValueId x, int64_t axis, bool sorted) {
  const ValueId rows = slices_as_rows(builder, x, resolve_axis(builder, axis, builder.rank(x)));
  const ValueId order = lexicographic_order(builder, rows);
  const ValueId openers = run_openers(builder, take(builder, rows, order, 0));
  const ValueId starts = true_positions(builder, openers);
  const ValueId opened = cumulative(builder, ScalarOp::Add, openers, {});
  const ValueId runs = builder.compute(builder.shape(opened), [&](const Indices& i) {
    return builder.at(opened, i) - index_value(1);
  });
  Distinct found{.first_positions = take(builder, order, starts, 0),
                 .inverse = scatter_elements(builder, order, order, runs, 0),
                 .counts = run_lengths(builder, starts, builder.shape(rows)[0])};
  if (!sorted) {
    const ValueId by_occurrence = argsort(builder, found.first_positions, 0, false);
    found.first_positions = take(builder, found.first_positions, by_occurrence, 0);
    found.counts = take(builder, found.counts, by_occurrence, 0);
    found.inverse = take(builder, argsort(builder, by_occurrence, 0, false), found.inverse, 0);
  }
  found.slices = take(builder, x, found.first_positions, axis);
  return found;
}

}  // namespace insitu::ops
