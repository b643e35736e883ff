// Statistics, running totals, searches, sorts and matrix products.

#include "ops/reduction.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/linear_algebra.h"
#include "ops/sorting.h"
#include "ops/unique.h"
#include "relax/operator_table.h"

namespace insitu::relax {
namespace {

ops::Over reduced_axes(const Builder& b, const Arguments& a) {
  return {a.has("axis") ? a.integers("axis") : ops::axes_from(0, b.rank(a.tensor("x"))),
          a.flag("keepdims")};
}

/// With no axis, the work is done on the flat tensor, and `keepdims` restores its rank.
ValueId over_everything(Builder& b, const Arguments& a,
                        const std::function<ValueId(ValueId)>& work) {
  const ValueId x = a.tensor("x");
  const ValueId found = work(ops::flatten(b, x));
  return ops::reshape(b, found, Indices(a.flag("keepdims") ? b.rank(x) : 0, 1));
}

ValueId converted(Builder& b, ValueId x, std::optional<DType> dtype) {
  return dtype && dtype != b.dtype(x) ? ops::cast(b, x, *dtype) : x;
}

Object position_of_extreme(Builder& b, const Arguments& a, ScalarOp reducer) {
  if (a.has("axis")) {
    return ops::arg_extreme(b, reducer, a.tensor("x"), {a.integer("axis"), a.flag("keepdims")});
  }
  return over_everything(b, a,
                         [&](ValueId flat) { return ops::arg_extreme(b, reducer, flat, {}); });
}

Object running_total(Builder& b, const Arguments& a, ScalarOp reducer) {
  const ValueId x = a.has("axis") ? a.tensor("data") : ops::flatten(b, a.tensor("data"));
  return ops::cumulative(b, reducer, converted(b, x, a.optional_dtype("dtype")),
                         {a.has("axis") ? a.integer("axis") : 0, a.flag("exclusive")});
}

/// The lower of the middle two, and its position.
ops::TopK middle_element(Builder& b, ValueId x, int64_t axis) {
  const Index size = b.shape(x)[ops::resolve_axis(b, axis, b.rank(x))];
  b.require_at_most(1, size, "an empty axis has no median");
  const Index middle = floor_div(max(size - 1, 0), 2);
  const ValueId position =
      ops::slice(b, ops::argsort(b, x, axis, false), {{axis, middle, middle + 1}});
  return {ops::gather_elements(b, x, position, axis), position};
}

Object median_of(Builder& b, const Arguments& a) {
  const ops::Axes axes = a.has("axis") ? a.integers("axis") : ops::Axes();
  if (axes.size() > 1) a.reject("axis", "one axis or None");
  if (axes.empty()) {
    return over_everything(b, a, [&](ValueId flat) { return middle_element(b, flat, 0).values; });
  }
  const auto [value, position] = middle_element(b, a.tensor("x"), axes[0]);
  if (a.flag("keepdims")) return tuple_of(ValueIds{value, position});
  return tuple_of(ValueIds{ops::squeeze(b, value, axes), ops::squeeze(b, position, axes)});
}

/// The sum over each dimension along which `shape` would broadcast to that of `x`.
ValueId collapse_sum(Builder& b, ValueId x, const Indices& shape) {
  ops::require_broadcast(b, shape, b.shape(x));
  const size_t added = b.rank(x) - shape.size();
  ops::Axes axes = ops::axes_from(0, added);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) axes.push_back(static_cast<int64_t>(added + d));
  }
  return ops::reshape(b, ops::reduce(b, ScalarOp::Add, x, {axes}), shape);
}

Object bucket_numbers(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("input_tensor");
  const ValueId edges = a.tensor("boundaries");
  ops::require_rank(b, edges, 1, "boundaries");
  const DType common = b.dtype(x) == b.dtype(edges) ? b.dtype(x) : DType::F64;
  return b.compute(b.shape(x), [&](const Indices& i) {
    const Scalar element = cast(common, b.at(x, i));
    return reduce(ScalarOp::Add, b.shape(edges), [&](const Indices& k) {
      const Scalar edge = cast(common, b.at(edges, k));
      return cast(a.flag("out_int32") ? DType::I32 : DType::I64,
                  a.flag("right") ? less_equal(edge, element) : less(edge, element));
    });
  });
}

Object top_elements(Builder& b, const Arguments& a) {
  const std::string& wanted = a.text("ret_type");
  if (wanted != "both" && wanted != "values" && wanted != "indices") {
    a.reject("ret_type", R"("both", "values" or "indices")");
  }
  const ValueId x = a.tensor("data");
  const int64_t axis = a.integer("axis");
  const bool takes_all = provably_less(a.size("k"), 1);
  const Index k = takes_all ? b.shape(x)[ops::resolve_axis(b, axis, b.rank(x))] : a.size("k");
  const ops::TopK top = ops::top_k(b, x, k, axis, a.flag("largest"));
  if (wanted == "values") return top.values;
  const ValueId indices = converted(b, top.indices, a.optional_dtype("dtype"));
  return wanted == "both" ? tuple_of(ValueIds{top.values, indices}) : Object(indices);
}

Object unique_elements(Builder& b, const Arguments& a) {
  const ValueId x = a.has("axis") ? a.tensor("x") : ops::flatten(b, a.tensor("x"));
  const ops::Distinct found =
      ops::distinct_slices(b, x, a.has("axis") ? a.integer("axis") : 0, a.flag("sorted"));
  ValueIds results{found.slices};
  if (a.flag("return_index")) results.push_back(found.first_positions);
  if (a.flag("return_inverse")) results.push_back(found.inverse);
  if (a.flag("return_counts")) results.push_back(found.counts);
  return results.size() == 1 ? Object(found.slices) : tuple_of(results);
}

Object linear_layer(Builder& b, const Arguments& a) {
  const ValueId weight = a.tensor("weight");
  if (b.rank(weight) > 2) a.reject("weight", "a vector or a matrix");
  const ValueId product = ops::matmul(
      b, a.tensor("data"), weight, {.transpose_b = true, .dtype = a.optional_dtype("out_dtype")});
  return a.has("bias") ? ops::binary(b, ScalarOp::Add, product, a.tensor("bias")) : product;
}

void add_statistics(OperatorTable& table) {
  const auto add = [&](std::string_view name, Lowering lower) {
    table.add(fmt::format("{}(x, axis=None, keepdims=False)", name), std::move(lower));
  };
  using enum ScalarOp;
  for (const auto& [name, op] :
       {std::pair{"sum", Add}, {"prod", Mul}, {"min", Min}, {"max", Max}}) {
    add(name, [op = op](Builder& b, const Arguments& a) {
      return ops::reduce(b, op, a.tensor("x"), reduced_axes(b, a));
    });
  }
  add("mean", [](Builder& b, const Arguments& a) {
    return ops::mean(b, a.tensor("x"), reduced_axes(b, a));
  });
  add("variance", [](Builder& b, const Arguments& a) {
    return ops::variance(b, a.tensor("x"), reduced_axes(b, a));
  });
  add("std", [](Builder& b, const Arguments& a) {
    const ValueId x = a.tensor("x");
    ops::require_float(b, x);
    return ops::elementwise(b, ops::moments(b, x, reduced_axes(b, a)).variance,
                            [&](const Scalar& v) { return cast(b.dtype(x), unary(Sqrt, v)); });
  });
  add("median", median_of);
  add("argmin", [](Builder& b, const Arguments& a) { return position_of_extreme(b, a, Min); });
  add("argmax", [](Builder& b, const Arguments& a) { return position_of_extreme(b, a, Max); });
  for (const auto& [name, op] : {std::pair{"cumsum", Add}, {"cumprod", Mul}}) {
    table.add(fmt::format("{}(data, axis=None, dtype=None, exclusive=False)", name),
              [op = op](Builder& b, const Arguments& a) { return running_total(b, a, op); });
  }
  table.add("collapse_sum_to(data, shape)", [](Builder& b, const Arguments& a) {
    return collapse_sum(b, a.tensor("data"), a.sizes("shape"));
  });
  table.add("collapse_sum_like(data, collapse_target)", [](Builder& b, const Arguments& a) {
    return collapse_sum(b, a.tensor("data"), b.shape(a.tensor("collapse_target")));
  });
}

void add_searches(OperatorTable& table) {
  table.add("sort(x, axis=-1, descending=False)", [](Builder& b, const Arguments& a) {
    return ops::sort(b, a.tensor("x"), a.integer("axis"), a.flag("descending"));
  });
  table.add("argsort(data, axis=-1, descending=False, dtype='int32')", [](Builder& b,
                                                                          const Arguments& a) {
    return converted(b, ops::argsort(b, a.tensor("data"), a.integer("axis"), a.flag("descending")),
                     a.optional_dtype("dtype"));
  });
  table.add("topk(data, k=1, axis=-1, ret_type='both', largest=True, dtype='int32')", top_elements);
  table.add("bucketize(input_tensor, boundaries, out_int32=False, right=False)", bucket_numbers);
  table.add(
      "unique(x, sorted=True, return_index=False, return_inverse=False, return_counts=False, "
      "axis=None)",
      unique_elements);
  table.add("nonzero(x)", [](Builder& b, const Arguments& a) {
    const ValueId x = a.tensor("x");
    return ops::nonzero(b, b.rank(x) == 0 ? ops::flatten(b, x) : x);
  });
}

void add_products(OperatorTable& table) {
  table.add("matmul(x1, x2, out_dtype=None)", [](Builder& b, const Arguments& a) {
    return ops::matmul(b, a.tensor("x1"), a.tensor("x2"), {.dtype = a.optional_dtype("out_dtype")});
  });
  table.add("linear(data, weight, bias=None, out_dtype=None)", linear_layer);
  table.add("einsum(operands, subscripts)", [](Builder& b, const Arguments& a) {
    return ops::einsum(b, a.text("subscripts"), a.tensors("operands"));
  });
  table.add("outer(x1, x2)", [](Builder& b, const Arguments& a) {
    ops::require_rank(b, a.tensor("x1"), 1, "x1");
    ops::require_rank(b, a.tensor("x2"), 1, "x2");
    return ops::einsum(b, "i,j", {a.tensor("x1"), a.tensor("x2")});
  });
}

}  // namespace

void add_reduction_operators(OperatorTable& table) {
  add_statistics(table);
  add_searches(table);
  add_products(table);
}

}  // namespace insitu::relax
