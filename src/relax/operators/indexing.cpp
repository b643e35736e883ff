// Operators that take positions from data, and those that write part of a tensor.

#include <array>
#include <limits>

#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "relax/operator_table.h"

namespace insitu::relax {
namespace {

Object take_elements(Builder& b, const Arguments& a) {
  const ValueId x = a.has("axis") ? a.tensor("x") : ops::flatten(b, a.tensor("x"));
  const int64_t axis = a.has("axis") ? a.integer("axis") : 0;
  ValueId indices = a.object("indices").as<Index>() != nullptr
                        ? ops::full(b, {}, index_value(a.size("indices")))
                        : a.tensor("indices");
  const std::string& mode = a.text("mode");
  if (mode == "fast") return ops::take(b, x, indices, axis);
  if (mode != "wrap" && mode != "clip" && mode != "nan") {
    a.reject("mode", R"("fast", "wrap", "clip" or "nan")");
  }
  if (!is_integer(b.dtype(indices))) a.reject("indices", "of an integer type");
  const size_t d = ops::resolve_axis(b, axis, b.rank(x));
  const Scalar size = index_value(b.shape(x)[d]);
  const ValueId given = indices;
  indices = ops::elementwise(b, given, [&](const Scalar& i) {
    const Scalar wide = cast(DType::I64, i);
    return mode == "wrap" ? ops::floor_mod(wide, size)
                          : ops::clip(wide, index_value(0), size - index_value(1));
  });
  const ValueId taken = ops::take(b, x, indices, axis);
  if (mode != "nan") return taken;
  ops::require_float(b, x);
  return b.compute(b.shape(taken), [&](const Indices& i) {
    const Indices at = ops::sublist(i, d, d + b.rank(given));
    return select(equal(cast(DType::I64, b.at(given, at)), b.at(indices, at)), b.at(taken, i),
                  number(b.dtype(x), std::numeric_limits<double>::quiet_NaN()));
  });
}

ops::Combiner scatter_combiner(const Arguments& a) {
  constexpr std::array<ops::Combiner, 5> kCombiners{std::nullopt, ScalarOp::Add, ScalarOp::Mul,
                                                    ScalarOp::Min, ScalarOp::Max};
  return kCombiners.at(a.choice("reduction", {"update", "add", "mul", "min", "max"}));
}

/// A tuple of index tensors, broadcast together and joined along a new last axis.
ValueId stacked_coordinates(Builder& b, const Arguments& a) {
  ValueIds coordinates = a.tensors("indices");
  Indices shape;
  for (const ValueId each : coordinates) {
    if (!is_integer(b.dtype(each))) a.reject("indices", "a tuple of integer tensors");
    shape = ops::broadcast_shapes(b, shape, b.shape(each));
  }
  for (ValueId& each : coordinates) {
    each = b.compute(
        shape, [&](const Indices& i) { return cast(DType::I64, ops::broadcast_at(b, each, i)); });
  }
  return ops::stack(b, coordinates, -1);
}

Object put_at_indices(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("data");
  const size_t count = a.tensors("indices").size();
  ops::require_min_rank(b, x, count, "data");
  const ValueId coordinates = stacked_coordinates(b, a);
  const Indices shape = ops::joined(ops::removed(b.shape(coordinates), b.rank(coordinates) - 1),
                                    ops::sublist(b.shape(x), count, b.rank(x)));
  return ops::scatter_nd(b, x, coordinates, ops::broadcast_to(b, a.tensor("values"), shape),
                         a.flag("accumulate") ? ops::Combiner(ScalarOp::Add) : std::nullopt);
}

Object reverse_sequences(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("data");
  const ValueId lengths = a.tensor("seq_lengths");
  const auto axes =
      ops::resolve_axes(b, {a.integer("seq_axis"), a.integer("batch_axis")}, b.rank(x));
  ops::require_rank(b, lengths, 1, "seq_lengths");
  ops::same_size(b, b.shape(lengths)[0], b.shape(x)[axes[1]], "the count of lengths and the batch");
  const Index& size = b.shape(x)[axes[0]];
  return b.compute(b.shape(x), [&](const Indices& i) {
    const Scalar step = index_value(i[axes[0]]);
    const Scalar length = min(cast(DType::I64, b.at(lengths, {i[axes[1]]})), index_value(size));
    return lookup(select(less(step, length), length - step - index_value(1), step), size,
                  [&](const Index& k) { return b.at(x, ops::replaced(i, axes[0], k)); });
  });
}

/// One dimension of a slice whose bounds and step are data.
struct SlicedByData {
  Scalar first;
  Scalar step;
  Scalar count;
};

SlicedByData slice_by_data(const Builder& b, const Arguments& a, int64_t d, const Index& size) {
  const auto entry = [&](std::string_view name) {
    return cast(DType::I64, b.at(a.tensor(name), {d}));
  };
  const Scalar step = entry("strides");
  const Scalar low = -cast(DType::I64, less(step, index_value(0)));
  const auto bound = [&](std::string_view name) {
    return ops::clip(ops::from_end(entry(name), size), low, low + index_value(size));
  };
  const Scalar first = bound("begin");
  const Scalar count = ops::relu(-ops::floor_quotient(first - bound("end"), step));
  // A step of zero gives a negative size, which makes the call fail.
  return {first, step, select(equal(step, index_value(0)), index_value(-1), count)};
}

std::optional<ValueId> slice_if_bounds_are_known(Builder& b, const Arguments& a) {
  const auto begin = b.try_elements(a.tensor("begin"));
  const auto end = b.try_elements(a.tensor("end"));
  const auto steps = b.try_elements(a.tensor("strides"));
  if (!begin || !end || !steps) return std::nullopt;
  std::vector<ops::Slice> slices;
  for (size_t d = 0; d < steps->size(); ++d) {
    if (!(*steps)[d].is_constant()) return std::nullopt;
    slices.push_back({std::ssize(slices), (*begin)[d], (*end)[d], (*steps)[d].constant_term()});
  }
  return ops::slice(b, a.tensor("x"), slices);
}

Object slice_dynamically(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("x");
  const Indices& from = b.shape(x);
  for (const char* name : {"begin", "end", "strides"}) {
    if (b.shape(a.tensor(name)) != Indices{std::ssize(from)} ||
        !is_integer(b.dtype(a.tensor(name)))) {
      a.reject(name, "an integer vector with an entry for each dimension");
    }
  }
  if (const auto fixed = slice_if_bounds_are_known(b, a)) return *fixed;
  ValueIds positions;
  Indices shape;
  for (const Index& size : from) {
    const SlicedByData sliced = slice_by_data(b, a, std::ssize(shape), size);
    shape.push_back(b.bind_size(ops::full(b, {}, sliced.count), size));
    positions.push_back(ops::arange(b, sliced.first, sliced.step, shape.back()));
  }
  return b.compute(shape, [&](const Indices& i) {
    ops::Scalars at;
    for (size_t d = 0; d < i.size(); ++d) at.push_back(b.at(positions[d], {i[d]}));
    return ops::look_up_all(at, from, [&](const Indices& found) { return b.at(x, found); });
  });
}

}  // namespace

void add_indexing_operators(OperatorTable& table) {
  table.add("take(x, indices, axis=None, mode='fast')", take_elements);
  table.add("gather_elements(data, indices, axis=0)", [](Builder& b, const Arguments& a) {
    return ops::gather_elements(b, a.tensor("data"), a.tensor("indices"), a.integer("axis"));
  });
  table.add("gather_nd(data, indices, batch_dims=0)", [](Builder& b, const Arguments& a) {
    return ops::gather_nd(b, a.tensor("data"), a.tensor("indices"), a.integer("batch_dims"));
  });
  table.add("index_tensor(data, indices)", [](Builder& b, const Arguments& a) {
    return ops::gather_nd(b, a.tensor("data"), stacked_coordinates(b, a));
  });
  table.add("scatter_elements(data, indices, updates, axis=0, reduction='update')",
            [](Builder& b, const Arguments& a) {
              return ops::scatter_elements(b, a.tensor("data"), a.tensor("indices"),
                                           a.tensor("updates"), a.integer("axis"),
                                           scatter_combiner(a));
            });
  table.add("scatter_nd(data, indices, updates, reduction='update')",
            [](Builder& b, const Arguments& a) {
              return ops::scatter_nd(b, a.tensor("data"), a.tensor("indices"), a.tensor("updates"),
                                     scatter_combiner(a));
            });
  table.add("index_put(data, indices, values, accumulate=False)", put_at_indices);
  table.add("slice_scatter(input_tensor, src, start, end, step, axis=0)",
            [](Builder& b, const Arguments& a) {
              return ops::update_slice(
                  b, a.tensor("input_tensor"), a.tensor("src"),
                  {{a.integer("axis"), a.size("start"), a.size("end"), a.integer("step")}});
            });
  table.add("reverse_sequence(data, seq_lengths, seq_axis=1, batch_axis=0)", reverse_sequences);
  table.add("dynamic_strided_slice(x, begin, end, strides)", slice_dynamically);
}

}  // namespace insitu::relax
