#include "ops/reduction.h"

#include "ops/elementwise.h"

namespace insitu::ops {
namespace {

using ElementAt = std::function<Scalar(const Indices&)>;

/// The dimensions of a shape, told apart into those that are reduced and those that stay.
class Reduction {
 public:
  Reduction(Builder& builder, ValueId x, const Over& over)
      : builder_(builder),
        shape_(builder.shape(x)),
        reduced_(mark_axes(builder, over.axes, shape_.size())),
        keep_dims_(over.keep_dims) {}

  /// `element` takes the indices of the operand, and then those of the result, as does `after`.
  ValueId compute(ScalarOp reducer,
                  const std::function<Scalar(const Indices&, const Indices&)>& element,
                  const std::function<Scalar(const Scalar&, const Indices&)>& after) const {
    const Indices extents = picked(shape_, reduced_, true);
    Indices shape = picked(shape_, reduced_, false);
    if (keep_dims_) shape = interleaved(shape, Indices(extents.size(), 1), reduced_);
    return builder_.compute(shape, [&](const Indices& i) {
      const Indices kept = keep_dims_ ? picked(i, reduced_, false) : i;
      const ElementAt body = [&](const Indices& k) {
        return element(interleaved(kept, k, reduced_), i);
      };
      const DType dtype = body(make_axes(extents)).dtype();
      return after(reduce(for_dtype(reducer, dtype), extents, body), i);
    });
  }

  Scalar average(const Scalar& sum) const {
    return sum / cast(sum.dtype(), index_value(product(picked(shape_, reduced_, true))));
  }

 private:
  Builder& builder_;
  Indices shape_;
  std::vector<bool> reduced_;
  bool keep_dims_;
};

/// In a type that holds a sum of many.
Scalar summand(const Scalar& x) {
  if (is_float(x.dtype())) return widen(x);
  return cast(x.dtype() == DType::U64 ? DType::U64 : DType::I64, x);
}

ValueId mean_as(Builder& builder, ValueId x, const Over& over, std::optional<DType> dtype) {
  const Reduction reduction(builder, x, over);
  return reduction.compute(
      ScalarOp::Add, [&](const Indices& j, const Indices&) { return summand(builder.at(x, j)); },
      [&](const Scalar& sum, const Indices&) {
        return cast(dtype.value_or(sum.dtype()), reduction.average(sum));
      });
}

}  // namespace

ValueId reduce(Builder& builder, ScalarOp reducer, ValueId x, const Over& over,
               const std::function<Scalar(const Scalar&)>& before,
               const std::function<Scalar(const Scalar&)>& after) {
  return Reduction(builder, x, over)
      .compute(
          reducer,
          [&](const Indices& j, const Indices&) {
            return before ? before(builder.at(x, j)) : builder.at(x, j);
          },
          [&](const Scalar& total, const Indices&) { return after ? after(total) : total; });
}

ValueId mean(Builder& builder, ValueId x, const Over& over) {
  return mean_as(builder, x, over, builder.dtype(x));
}

Moments moments(Builder& builder, ValueId x, const Over& over) {
  const ValueId centre = mean_as(builder, x, over, std::nullopt);
  const Reduction reduction(builder, x, over);
  const ValueId spread = reduction.compute(
      ScalarOp::Add,
      [&](const Indices& j, const Indices& i) {
        const Scalar deviation = summand(builder.at(x, j)) - builder.at(centre, i);
        return deviation * deviation;
      },
      [&](const Scalar& sum, const Indices&) { return reduction.average(sum); });
  return {centre, spread};
}

ValueId variance(Builder& builder, ValueId x, const Over& over) {
  const ValueId spread = moments(builder, x, over).variance;
  return builder.dtype(spread) == builder.dtype(x) ? spread
                                                   : cast(builder, spread, builder.dtype(x));
}

ValueId log_sum_exp(Builder& builder, ValueId x, const Over& over) {
  const DType dtype = builder.dtype(x);
  const auto real = [&](const Scalar& v) {
    return is_float(dtype) ? widen(v) : cast(DType::F64, v);
  };
  const ValueId shift = reduce(builder, ScalarOp::Max, x, over, real, [](const Scalar& peak) {
    return select(is_finite(peak), peak, like(peak, 0));
  });
  return Reduction(builder, x, over)
      .compute(
          ScalarOp::Add,
          [&](const Indices& j, const Indices& i) {
            return unary(ScalarOp::Exp, real(builder.at(x, j)) - builder.at(shift, i));
          },
          [&](const Scalar& sum, const Indices& i) {
            return cast(dtype, unary(ScalarOp::Log, sum) + builder.at(shift, i));
          });
}

ValueId arg_extreme(Builder& builder, ScalarOp reducer, ValueId x, const ArgExtreme& options) {
  const size_t axis = resolve_axis(builder, options.axis, builder.rank(x));
  builder.require_at_most(1, builder.shape(x)[axis], "the axis to search is empty");
  const Over over{{options.axis}, options.keep_dims};
  const ValueId extreme = reduce(builder, reducer, x, over);
  const ScalarOp choice = options.last ? ScalarOp::Max : ScalarOp::Min;
  return Reduction(builder, x, over)
      .compute(
          choice,
          [&](const Indices& j, const Indices& i) {
            const Scalar element = builder.at(x, j);
            return select(equal(element, builder.at(extreme, i)) | is_nan(element),
                          index_value(j[axis]), identity(choice, DType::I64));
          },
          [](const Scalar& position, const Indices&) { return position; });
}

ValueId cumulative(Builder& builder, ScalarOp reducer, ValueId x, const Running& options) {
  const size_t axis = resolve_axis(builder, options.axis, builder.rank(x));
  const TensorType type{working_type(builder.dtype(x)), builder.shape(x)};
  reducer = for_dtype(reducer, type.dtype);
  const Indices axes = make_axes(type.shape);
  const auto at_step = [&](const Index& step) {
    return replaced(axes, axis, options.reverse ? type.shape[axis] - 1 - step : step);
  };
  const Indices here = at_step(axes[axis]);
  const Indices previous = at_step(axes[axis] - 1);
  const Scalar next = widen(builder.at(x, options.exclusive ? previous : here));
  const Scalar body = guard(less(index_value(0), index_value(axes[axis])),
                            binary(reducer, load(Source::result(), type.dtype, previous), next),
                            options.exclusive ? identity(reducer, type.dtype) : next);
  const ValueId totals =
      builder.assemble(type, {{.axes = axes, .write = here, .body = body, .sequential = {axis}}});
  return type.dtype == builder.dtype(x) ? totals : cast(builder, totals, builder.dtype(x));
}

}  // namespace insitu::ops
