// Operators that make a tensor from sizes and numbers.

#include <cmath>
#include <numbers>

#include "ops/creation.h"
#include "ops/formulas.h"
#include "relax/operator_table.h"

namespace insitu::relax {
namespace {

/// The dtype that a number or a tensor has of itself.
DType own_dtype(const Builder& b, const Object& value) {
  if (const auto* tensor = value.as<ValueId>()) return b.dtype(*tensor);
  if (value.as<bool>() != nullptr) return DType::Bool;
  return value.as<Index>() != nullptr ? DType::I64 : DType::F32;
}

DType dtype_like_x(const Builder& b, const Arguments& a) {
  return a.optional_dtype("dtype").value_or(b.dtype(a.tensor("x")));
}

Object range_of_numbers(Builder& b, const Arguments& a) {
  const bool has_start = a.has("end");
  const char* end = has_start ? "end" : "start";
  const auto is_whole = [&](std::string_view name) {
    return a.object(name).as<Index>() != nullptr;
  };
  const bool whole = is_whole("start") && is_whole(end) && is_whole("step");
  const DType dtype = a.optional_dtype("dtype").value_or(whole ? DType::I64 : DType::F32);
  if (a.real("step") == 0) a.reject("step", "other than 0");
  Index count;
  if (whole) {
    count = ops::range_length(has_start ? a.size("start") : 0, a.size(end), a.integer("step"));
  } else {
    const double steps =
        std::ceil((a.real(end) - (has_start ? a.real("start") : 0)) / a.real("step"));
    if (!(steps < 0x1p62)) b.fail("the range has no end");
    count = static_cast<int64_t>(std::max(steps, 0.0));
  }
  return ops::arange(b, has_start ? a.scalar("start", dtype) : integer(dtype, 0),
                     a.scalar("step", dtype), count);
}

Object hamming_window(Builder& b, const Arguments& a) {
  const Index size = a.size("window_size");
  ops::require_sizes(b, {size});
  const Scalar period = cast(DType::F64, index_value(a.flag("periodic") ? size : size - 1));
  return b.compute({size}, [&](const Indices& i) {
    const Scalar angle =
        cast(DType::F64, index_value(i[0])) * ops::like(period, 2 * std::numbers::pi) / period;
    const Scalar height =
        a.scalar("alpha", DType::F64) - a.scalar("beta", DType::F64) * unary(ScalarOp::Cos, angle);
    return cast(a.dtype("dtype"),
                select(equal(index_value(size), index_value(1)), ops::like(height, 1), height));
  });
}

Object one_hot_encoding(Builder& b, const Arguments& a) {
  if (!is_integer(b.dtype(a.tensor("indices")))) a.reject("indices", "of an integer type");
  const DType dtype = own_dtype(b, a.object("on_value"));
  return ops::one_hot(
      b, a.tensor("indices"), a.scalar("on_value", dtype), a.scalar("off_value", dtype),
      {.depth = a.size("depth"), .axis = a.integer("axis"), .wrap_negative = false});
}

Object coordinate_grids(Builder& b, const Arguments& a) {
  const ValueIds vectors = a.tensors("tensors");
  const bool cartesian = a.has("indexing") && a.text("indexing") == "xy";
  if (a.has("indexing") && !cartesian && a.text("indexing") != "ij")
    a.reject("indexing", R"("ij" or "xy")");
  ops::Axes axes = ops::axes_from(0, vectors.size());
  if (cartesian && axes.size() > 1) std::swap(axes[0], axes[1]);
  Indices shape;
  for (const int64_t axis : axes) {
    if (b.rank(vectors[axis]) > 1) a.reject("tensors", "a tuple of vectors");
    shape.push_back(b.type(vectors[axis]).element_count());
  }
  ValueIds grids;
  for (size_t k = 0; k < vectors.size(); ++k) {
    grids.push_back(b.compute(
        shape, [&](const Indices& i) { return ops::broadcast_at(b, vectors[k], {i[axes[k]]}); }));
  }
  return tuple_of(grids);
}

void add_fills(OperatorTable& table) {
  for (const auto& [name, fill] : {std::pair{"zeros", 0}, {"ones", 1}}) {
    table.add(fmt::format("{}(shape, dtype)", name), [fill = fill](Builder& b, const Arguments& a) {
      return ops::full(b, a.sizes("shape"), integer(a.dtype("dtype"), fill));
    });
    table.add(fmt::format("{}_like(x, dtype=None)", name),
              [fill = fill](Builder& b, const Arguments& a) {
                return ops::full(b, b.shape(a.tensor("x")), integer(dtype_like_x(b, a), fill));
              });
  }
  table.add("full(shape, fill_value, dtype=None)", [](Builder& b, const Arguments& a) {
    const DType dtype = a.optional_dtype("dtype").value_or(own_dtype(b, a.object("fill_value")));
    return ops::full(b, a.sizes("shape"), a.scalar("fill_value", dtype));
  });
  table.add("full_like(x, fill_value, dtype=None)", [](Builder& b, const Arguments& a) {
    return ops::full(b, b.shape(a.tensor("x")), a.scalar("fill_value", dtype_like_x(b, a)));
  });
}

}  // namespace

void add_creation_operators(OperatorTable& table) {
  add_fills(table);
  table.add("arange(start, end=None, step=1, dtype=None)", range_of_numbers);
  table.add("hamming_window(window_size, periodic, alpha, beta, dtype)", hamming_window);
  table.add("one_hot(indices, on_value, off_value, depth, axis=-1)", one_hot_encoding);
  table.add("meshgrid(tensors, indexing='ij')", coordinate_grids);
  table.add("eye(n, m=None, k=0, dtype='float32')", [](Builder& b, const Arguments& a) {
    return ops::eye(b, a.size("n"), a.size(a.has("m") ? "m" : "n"), a.size("k"), a.dtype("dtype"));
  });
  table.add("eye_like(x, k=0, dtype=None)", [](Builder& b, const Arguments& a) {
    const ValueId x = a.tensor("x");
    ops::require_rank(b, x, 2, "x");
    return ops::eye(b, b.shape(x)[0], b.shape(x)[1], a.size("k"), dtype_like_x(b, a));
  });
  for (const auto& [name, kept] :
       {std::pair{"tril", ops::Triangle::Lower}, {"triu", ops::Triangle::Upper}}) {
    table.add(fmt::format("{}(x, k=0)", name), [kept = kept](Builder& b, const Arguments& a) {
      return ops::triangle(b, a.tensor("x"), kept, a.scalar("k", DType::I64));
    });
  }
}

}  // namespace insitu::relax
