#include "ops/creation.h"

#include <algorithm>
#include <cstring>

#include "ops/formulas.h"
#include "ops/indexing.h"

namespace insitu::ops {
namespace {

/// elements[position], by halving the list.
Scalar choose_index(const Indices& elements, const Index& position, size_t first, size_t last) {
  if (last - first == 1) return index_value(elements[first]);
  const size_t middle = (first + last) / 2;
  return select(less(index_value(position), index_value(static_cast<int64_t>(middle))),
                choose_index(elements, position, first, middle),
                choose_index(elements, position, middle, last));
}

}  // namespace

ValueId full(Builder& builder, const Indices& shape, const Scalar& value) {
  require_sizes(builder, shape);
  return builder.compute(shape, [&](const Indices&) { return value; });
}

ValueId from_indices(Builder& builder, const Indices& elements, const Indices& shape, DType dtype) {
  ensure(product(shape) == std::ssize(elements), "a list fills its shape");
  if (!std::all_of(elements.begin(), elements.end(), std::mem_fn(&Index::is_constant))) {
    return builder.compute(shape, [&](const Indices& i) {
      return cast(dtype, choose_index(elements, linearize(i, shape), 0, elements.size()));
    });
  }
  std::vector<int64_t> sizes;
  for (const Index& size : shape) sizes.push_back(size.constant_term());
  const Tensor tensor = Tensor::allocate(dtype, sizes);
  for (size_t i = 0; i < elements.size(); ++i) {
    const uint64_t bits = integer(dtype, elements[i].constant_term())->bits;
    std::memcpy(tensor.data + i * size_of(dtype), &bits, size_of(dtype));
  }
  return builder.constant(tensor);
}

ValueId shape_of(Builder& builder, ValueId x) {
  return from_indices(builder, builder.shape(x), {std::ssize(builder.shape(x))});
}

Index range_length(const Index& start, const Index& end, int64_t step) {
  ensure(step != 0, "a range has a step");
  return max(step > 0 ? ceil_div(end - start, step) : ceil_div(start - end, -Index(step)), 0);
}

ValueId arange(Builder& builder, const Scalar& start, const Scalar& step, const Index& count) {
  if (start.dtype() == DType::Bool) builder.fail("a range cannot be bool");
  require_sizes(builder, {count});
  return builder.compute({count}, [&](const Indices& i) {
    const Scalar steps = cast(working_type(start.dtype()), index_value(i[0]));
    return cast(start.dtype(), widen(start) + steps * widen(step));
  });
}

ValueId eye(Builder& builder, const Index& rows, const Index& columns, const Index& offset,
            DType dtype) {
  require_sizes(builder, {rows, columns});
  return builder.compute({rows, columns}, [&](const Indices& i) {
    return cast(dtype, equal(index_value(i[1] - i[0]), index_value(offset)));
  });
}

ValueId one_hot(Builder& builder, ValueId indices, const Scalar& on, const Scalar& off,
                const OneHot& options) {
  if (on.dtype() != off.dtype()) builder.fail("the on and off values must have one dtype");
  require_sizes(builder, {options.depth});
  const size_t axis = resolve_axis(builder, options.axis, builder.rank(indices) + 1);
  return builder.compute(
      inserted(builder.shape(indices), axis, options.depth), [&](const Indices& i) {
        const Scalar index = builder.at(indices, removed(i, axis));
        const Scalar hot =
            options.wrap_negative ? from_end(index, options.depth) : cast(DType::I64, index);
        return select(equal(hot, index_value(i[axis])), on, off);
      });
}

ValueId triangle(Builder& builder, ValueId x, Triangle kept, const Scalar& offset) {
  require_min_rank(builder, x, 2, "the operand");
  return builder.compute(builder.shape(x), [&](const Indices& i) {
    const Scalar above = index_value(i[i.size() - 1] - i[i.size() - 2]);
    const Scalar edge = cast(DType::I64, offset);
    return select(kept == Triangle::Lower ? less_equal(above, edge) : less_equal(edge, above),
                  builder.at(x, i), integer(builder.dtype(x), 0));
  });
}

}  // namespace insitu::ops
