// The operators that nearly every program uses.

#include <limits>

#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/linear_algebra.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "relax/operator_table.h"

namespace insitu::relax {
namespace {

void add_basic_arithmetic(OperatorTable& table) {
  using enum ScalarOp;
  for (const auto& [name, op] :
       {std::pair{"negative", Neg}, {"abs", Abs}, {"exp", Exp}, {"tanh", Tanh}}) {
    table.add(fmt::format("{}(x)", name), [op = op](Builder& b, const Arguments& a) {
      return ops::unary(b, op, a.tensor("x"));
    });
  }
  for (const auto& [name, op] : {std::pair{"add", Add},
                                 {"subtract", Sub},
                                 {"multiply", Mul},
                                 {"divide", Div},
                                 {"maximum", Max},
                                 {"minimum", Min}}) {
    table.add(fmt::format("{}(x1, x2)", name), [op = op](Builder& b, const Arguments& a) {
      return ops::binary(b, op, a.tensor("x1"), a.tensor("x2"));
    });
  }
  table.add("greater(x1, x2)", [](Builder& b, const Arguments& a) {
    return ops::binary(b, Less, a.tensor("x2"), a.tensor("x1"));
  });
  table.add("where(condition, x1, x2)", [](Builder& b, const Arguments& a) {
    return ops::where(b, a.tensor("condition"), a.tensor("x1"), a.tensor("x2"));
  });
  table.add("astype(x, dtype)", [](Builder& b, const Arguments& a) {
    return ops::cast(b, a.tensor("x"), a.dtype("dtype"));
  });
  table.add("sigmoid(x)", [](Builder& b, const Arguments& a) {
    ops::require_float(b, a.tensor("x"));
    return ops::elementwise(b, a.tensor("x"), ops::sigmoid);
  });
  table.add("nn.silu(data)", [](Builder& b, const Arguments& a) {
    ops::require_float(b, a.tensor("data"));
    return ops::elementwise(b, a.tensor("data"), ops::silu);
  });
  table.add("nn.relu(data)", [](Builder& b, const Arguments& a) {
    return ops::elementwise(b, a.tensor("data"), ops::relu);
  });
  for (const auto& [name, fill] : {std::pair{"zeros", 0.0}, {"ones", 1.0}}) {
    table.add(fmt::format("{}(shape, dtype)", name), [fill = fill](Builder& b, const Arguments& a) {
      return ops::full(b, a.sizes("shape"), number(a.dtype("dtype"), fill));
    });
  }
}

void add_basic_reductions(OperatorTable& table) {
  for (const auto& [name, reducer] : {std::pair{"sum", ScalarOp::Add}, {"max", ScalarOp::Max}}) {
    table.add(fmt::format("{}(x, axis=None, keepdims=False)", name),
              [reducer = reducer](Builder& b, const Arguments& a) {
                const ValueId x = a.tensor("x");
                const ops::Axes axes =
                    a.has("axis") ? a.integers("axis") : ops::axes_from(0, b.rank(x));
                return ops::reduce(b, reducer, x, {axes, a.flag("keepdims")});
              });
  }
  table.add("cumsum(data, axis=None, dtype=None, exclusive=False)",
            [](Builder& b, const Arguments& a) {
              ValueId x = a.tensor("data");
              if (!a.has("axis")) x = ops::reshape(b, x, {b.type(x).element_count()});
              const DType dtype = a.optional_dtype("dtype").value_or(b.dtype(x));
              if (dtype != b.dtype(x)) x = ops::cast(b, x, dtype);
              return ops::cumulative(b, ScalarOp::Add, x,
                                     {a.has("axis") ? a.integer("axis") : 0, a.flag("exclusive")});
            });
  table.add("matmul(x1, x2, out_dtype=None)", [](Builder& b, const Arguments& a) {
    return ops::matmul(b, a.tensor("x1"), a.tensor("x2"), {.dtype = a.optional_dtype("out_dtype")});
  });
  table.add("nn.softmax(data, axis=-1)", [](Builder& b, const Arguments& a) {
    return ops::softmax(b, a.tensor("data"), {a.integer("axis")});
  });
}

ValueId flattened(Builder& b, ValueId x) { return ops::reshape(b, x, {b.type(x).element_count()}); }

Object reshape_tensor(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("x");
  Indices shape = a.sizes("shape");
  // In a plain list, unlike in R.shape, a 0 stands for the input's dimension.
  const auto* list = a.object("shape").as<Tuple>();
  for (size_t d = 0; list != nullptr && !list->is_shape && d < shape.size(); ++d) {
    if (shape[d] == 0 && d < b.rank(x)) shape[d] = b.shape(x)[d];
  }
  return ops::reshape(b, x, shape);
}

Object permute_dimensions(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("x");
  const ops::Axes all = ops::axes_from(0, b.rank(x));
  return ops::permute(b, x,
                      a.has("axes") ? a.integers("axes") : ops::Axes(all.rbegin(), all.rend()));
}

Object squeeze_dimensions(Builder& b, const Arguments& a) {
  if (!a.has("axis")) return ops::squeeze(b, a.tensor("x"));
  return ops::squeeze(b, a.tensor("x"), a.integers("axis"));
}

Object slice_with_strides(Builder& b, const Arguments& a) {
  const ops::Axes axes = a.integers("axes");
  const Indices begin = a.sizes("begin");
  const Indices end = a.sizes("end");
  const auto steps =
      a.has("strides") ? a.integers("strides") : std::vector<int64_t>(axes.size(), 1);
  if (begin.size() != axes.size() || end.size() != axes.size() || steps.size() != axes.size()) {
    b.fail("axes, begin, end and strides must be of one length");
  }
  std::vector<ops::Slice> slices;
  slices.reserve(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) slices.push_back({axes[i], begin[i], end[i], steps[i]});
  return ops::slice(b, a.tensor("x"), slices);
}

Object split_tensor(Builder& b, const Arguments& a) {
  const ValueId x = a.tensor("x");
  const int64_t axis = a.integer("axis");
  ValueIds parts;
  if (a.object("indices_or_sections").items() == nullptr) {
    parts = ops::split_evenly(b, x, axis, a.integer("indices_or_sections"));
  } else {
    Indices cuts = a.sizes("indices_or_sections");
    cuts.push_back(b.shape(x)[ops::resolve_axis(b, axis, b.rank(x))]);
    for (size_t i = 0; i < cuts.size(); ++i) {
      parts.push_back(ops::slice(b, x, {{axis, i == 0 ? 0 : cuts[i - 1], cuts[i]}}));
    }
  }
  return tuple_of(parts);
}

Object concatenate(Builder& b, const Arguments& a) {
  ValueIds parts = a.tensors("tensors");
  if (a.has("axis")) return ops::concat(b, parts, a.integer("axis"));
  for (ValueId& part : parts) part = flattened(b, part);
  return ops::concat(b, parts, 0);
}

Object take_elements(Builder& b, const Arguments& a) {
  const ValueId x = a.has("axis") ? a.tensor("x") : flattened(b, a.tensor("x"));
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

void add_basic_movement(OperatorTable& table) {
  table.add("reshape(x, shape)", reshape_tensor);
  table.add("flatten(x)",
            [](Builder& b, const Arguments& a) { return flattened(b, a.tensor("x")); });
  table.add("nn.batch_flatten(data)", [](Builder& b, const Arguments& a) {
    const ValueId x = a.tensor("data");
    ops::require_min_rank(b, x, 1, "data");
    return ops::reshape(b, x, {b.shape(x)[0], product(ops::removed(b.shape(x), 0))});
  });
  table.add("expand_dims(x, axis)", [](Builder& b, const Arguments& a) {
    return ops::expand_dims(b, a.tensor("x"), a.integers("axis"));
  });
  table.add("squeeze(x, axis=None)", squeeze_dimensions);
  table.add("permute_dims(x, axes=None)", permute_dimensions);
  table.add("broadcast_to(x, shape)", [](Builder& b, const Arguments& a) {
    return ops::broadcast_to(b, a.tensor("x"), a.sizes("shape"));
  });
  table.add("flip(data, axis)", [](Builder& b, const Arguments& a) {
    const ValueId x = a.tensor("data");
    return ops::flip(b, x, a.has("axis") ? a.integers("axis") : ops::axes_from(0, b.rank(x)));
  });
  table.add("take(x, indices, axis=None, mode='fast')", take_elements);
  table.add("strided_slice(x, axes, begin, end, strides=None, assume_inbound=False)",
            slice_with_strides);
  table.add("slice_scatter(input_tensor, src, start, end, step, axis=0)",
            [](Builder& b, const Arguments& a) {
              return ops::update_slice(
                  b, a.tensor("input_tensor"), a.tensor("src"),
                  {{a.integer("axis"), a.size("start"), a.size("end"), a.integer("step")}});
            });
  table.add("split(x, indices_or_sections, axis=0)", split_tensor);
  table.add("concat(tensors, axis=0)", concatenate);
}

}  // namespace

void add_basic_operators(OperatorTable& table) {
  add_basic_arithmetic(table);
  add_basic_reductions(table);
  add_basic_movement(table);
}

}  // namespace insitu::relax
