#include "ops/normalization.h"

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/reduction.h"

namespace insitu::ops {
namespace {

/// The tensor with the type of `x` and the elements `normalize(x, i) * scale + shift`.
ValueId scale_and_shift(Builder& builder, ValueId x, const Norm& norm,
                        const std::function<Scalar(const Scalar&, const Indices&)>& normalize) {
  for (const std::optional<ValueId>& operand : {norm.scale, norm.shift}) {
    if (operand) require_broadcast(builder, builder.shape(*operand), builder.shape(x));
  }
  return builder.compute(builder.shape(x), [&](const Indices& i) {
    Scalar y = normalize(widen(builder.at(x, i)), i);
    if (norm.scale) y = y * cast(y.dtype(), broadcast_at(builder, *norm.scale, i));
    if (norm.shift) y = y + cast(y.dtype(), broadcast_at(builder, *norm.shift, i));
    return cast(builder.dtype(x), y);
  });
}

ValueId inverse_root(Builder& builder, ValueId squares, double epsilon) {
  return elementwise(builder, squares,
                     [&](const Scalar& v) { return rsqrt(v + like(v, epsilon)); });
}

void require_channel_vector(Builder& builder, const std::optional<ValueId>& vector,
                            const Index& channels, std::string_view what) {
  if (!vector) return;
  require_rank(builder, *vector, 1, what);
  same_size(builder, builder.shape(*vector)[0], channels,
            fmt::format("the length of {} and the count of channels", what));
}

/// `norm`, with its vectors reshaped to `channels` and followed by `trailing` ones.
Norm along_channels(Builder& builder, Norm norm, const Indices& channels, size_t trailing) {
  require_channel_vector(builder, norm.scale, product(channels), "the scale");
  require_channel_vector(builder, norm.shift, product(channels), "the shift");
  const Indices shape = joined(channels, Indices(trailing, 1));
  if (norm.scale) norm.scale = reshape(builder, *norm.scale, shape);
  if (norm.shift) norm.shift = reshape(builder, *norm.shift, shape);
  return norm;
}

}  // namespace

ValueId softmax(Builder& builder, ValueId x, const Axes& axes) {
  return softmax_with_peak(builder, x, axes).result;
}

Softmax softmax_with_peak(Builder& builder, ValueId x, const Axes& axes) {
  require_float(builder, x);
  const ValueId peak = reduce(builder, ScalarOp::Max, x, {axes, true}, widen);
  const ValueId powers = elementwise(builder, ValueIds{x, peak}, [](const Scalars& v) {
    return unary(ScalarOp::RoughExp, widen(v[0]) - v[1]);
  });
  const ValueId sum = reduce(builder, ScalarOp::Add, powers, {axes, true});
  const ValueId result = elementwise(builder, powers, sum, [&](const Scalar& a, const Scalar& b) {
    return cast(builder.dtype(x), a / b);
  });
  return {result, peak, sum};
}

ValueId log_softmax(Builder& builder, ValueId x, const Axes& axes) {
  require_float(builder, x);
  const ValueId peak = reduce(builder, ScalarOp::Max, x, {axes, true}, widen);
  const ValueId shifted =
      elementwise(builder, ValueIds{x, peak}, [](const Scalars& v) { return widen(v[0]) - v[1]; });
  const ValueId log_sum = reduce(
      builder, ScalarOp::Add, shifted, {axes, true},
      [](const Scalar& v) { return unary(ScalarOp::RoughExp, v); },
      [](const Scalar& sum) { return unary(ScalarOp::Log, sum); });
  return elementwise(builder, shifted, log_sum, [&](const Scalar& a, const Scalar& b) {
    return cast(builder.dtype(x), a - b);
  });
}

Normalized layer_norm(Builder& builder, ValueId x, const Axes& axes, const Norm& norm) {
  require_float(builder, x);
  const Moments stats = moments(builder, x, {axes, true});
  const ValueId inverse = inverse_root(builder, stats.variance, norm.epsilon);
  const ValueId result = scale_and_shift(builder, x, norm, [&](const Scalar& v, const Indices& i) {
    return (v - broadcast_at(builder, stats.mean, i)) * broadcast_at(builder, inverse, i);
  });
  return {result, stats.mean, stats.variance, inverse};
}

ValueId rms_norm(Builder& builder, ValueId x, const Axes& axes, const Norm& norm) {
  require_float(builder, x);
  const Index count =
      product(picked(builder.shape(x), mark_axes(builder, axes, builder.rank(x)), true));
  const ValueId squares = reduce(
      builder, ScalarOp::Add, x, {axes, true},
      [](const Scalar& v) {
        const Scalar wide = widen(v);
        return wide * wide;
      },
      [&](const Scalar& sum) { return sum / cast(sum.dtype(), index_value(count)); });
  const ValueId inverse = inverse_root(builder, squares, norm.epsilon);
  return scale_and_shift(builder, x, norm, [&](const Scalar& v, const Indices& i) {
    return v * broadcast_at(builder, inverse, i);
  });
}

ValueId batch_norm(Builder& builder, ValueId x, ValueId mean, ValueId variance,
                   int64_t channel_axis, const Norm& norm) {
  require_float(builder, x);
  const size_t axis = resolve_axis(builder, channel_axis, builder.rank(x));
  const Index& channels = builder.shape(x)[axis];
  require_channel_vector(builder, mean, channels, "the mean");
  require_channel_vector(builder, variance, channels, "the variance");
  require_channel_vector(builder, norm.scale, channels, "the scale");
  require_channel_vector(builder, norm.shift, channels, "the shift");
  const DType working = working_type(builder.dtype(x));
  const auto entry = [&](const std::optional<ValueId>& vector, const Indices& c,
                         double fallback = 0) {
    return vector ? cast(working, builder.at(*vector, c)) : number(working, fallback);
  };
  const ValueId scale = builder.compute({channels}, [&](const Indices& c) {
    const Scalar deviation =
        unary(ScalarOp::Sqrt, entry(variance, c) + number(working, norm.epsilon));
    return entry(norm.scale, c, 1) / deviation;
  });
  const ValueId shift = builder.compute({channels}, [&](const Indices& c) {
    return entry(norm.shift, c) - entry(mean, c) * builder.at(scale, c);
  });
  return scale_and_shift(builder, x, {}, [&](const Scalar& v, const Indices& i) {
    return v * builder.at(scale, {i[axis]}) + builder.at(shift, {i[axis]});
  });
}

ValueId group_norm(Builder& builder, ValueId x, int64_t groups, int64_t channel_axis,
                   const Axes& axes, const Norm& norm) {
  const Indices& shape = builder.shape(x);
  const size_t axis = resolve_axis(builder, channel_axis, shape.size());
  if (groups < 1) builder.fail("the count of groups must be positive, but is {}", groups);
  const Index each = floor_div(shape[axis], groups);
  builder.require_equal(shape[axis], each * groups,
                        fmt::format("the channels must divide into {} groups", groups));
  Axes reduced{static_cast<int64_t>(axis) + 1};
  for (const size_t d : resolve_axes(builder, axes, shape.size())) {
    if (d == axis) builder.fail("axis {} is the channel axis, and cannot be normalised over", d);
    reduced.push_back(static_cast<int64_t>(d < axis ? d : d + 1));
  }
  const ValueId grouped = reshape(builder, x, inserted(replaced(shape, axis, each), axis, groups));
  const Norm spread = along_channels(builder, norm, {groups, each}, shape.size() - axis - 1);
  return reshape(builder, layer_norm(builder, grouped, reduced, spread).result, shape);
}

ValueId instance_norm(Builder& builder, ValueId x, int64_t channel_axis, const Axes& axes,
                      const Norm& norm) {
  const Indices& shape = builder.shape(x);
  const size_t axis = resolve_axis(builder, channel_axis, shape.size());
  const Norm spread = along_channels(builder, norm, {shape[axis]}, shape.size() - axis - 1);
  return layer_norm(builder, x, axes, spread).result;
}

}  // namespace insitu::ops
