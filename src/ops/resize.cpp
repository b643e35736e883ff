#include "ops/resize.h"

#include <algorithm>
#include <cmath>

#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/movement.h"
#include "ops/shape.h"

namespace insitu::ops {
namespace {

/// Positions are worked out in float64, so that they fall on the right side of a tie.
Scalar precise(double value) { return number(DType::F64, value); }
Scalar precise(const Index& index) { return cast(DType::F64, index_value(index)); }

/// Resizes one axis. Where to read, and with what weight, depends only on the position along the
/// axis, so both go into small tables, which are constants if the sizes are.
class AxisResizer {
 public:
  AxisResizer(Builder& builder, ValueId x, const ResizedAxis& target, const Resize& options)
      : builder_(builder),
        x_(x),
        target_(target),
        options_(options),
        axis_(resolve_axis(builder, target.axis, builder.rank(x))),
        length_(builder.shape(x)[axis_]) {}

  ValueId run() {
    const bool crops = options_.coordinates == Coordinates::CropAndResize;
    const std::optional<int64_t> factor = whole_factor();
    if (factor == 1 && options_.coordinates != Coordinates::TfHalfPixelForNearest && !crops) {
      return x_;
    }
    if (options_.interpolation != Interpolation::Nearest) return blend();
    if (factor && nearest_repeats()) return repeat(builder_, x_, *factor, target_.axis);
    const ValueId positions = builder_.compute({target_.size}, [&](const Indices& i) {
      return clamp_position(cast(DType::I64, rounded(source(i[0]))), length_);
    });
    return finish([&](const Indices& i) { return sample(i, builder_.at(positions, {i[axis_]})); });
  }

 private:
  std::optional<double> constant_scale() const {
    if (!target_.scale || target_.scale->op != ScalarOp::Constant) return {};
    return decode_float(target_.scale->bits, DType::F64);
  }

  std::optional<int64_t> whole_factor() const {
    const std::optional<Index> ratio =
        length_ == 0 ? std::nullopt : exact_div(target_.size, length_);
    const int64_t factor = ratio ? ratio->as_constant().value_or(0) : 0;
    if (factor < 1 || (target_.scale && constant_scale() != static_cast<double>(factor))) return {};
    return factor;
  }

  /// Whether enlarging by a whole factor just repeats each element.
  bool nearest_repeats() const {
    if (options_.coordinates == Coordinates::Asymmetric) {
      return options_.rounding == NearestRounding::Floor ||
             options_.rounding == NearestRounding::CeilIfShrinking;
    }
    return options_.coordinates <= Coordinates::PytorchHalfPixel &&
           options_.rounding != NearestRounding::Floor &&
           options_.rounding != NearestRounding::Ceil &&
           options_.rounding != NearestRounding::CeilIfShrinking;
  }

  Scalar unscaled(const Scalar& position) const {
    if (!target_.scale) return position * precise(length_) / precise(target_.size);
    // A scale such as 0.6 arrives rounded to float32, and rounding likewise gives 3 / 0.6 = 5.
    const Scalar quotient = position / target_.scale;
    const bool picks = options_.interpolation == Interpolation::Nearest;
    return picks ? cast(DType::F64, cast(DType::F32, quotient)) : quotient;
  }

  /// The position in the input for one in the result.
  Scalar source(const Index& output) const {
    const Scalar y = precise(output);
    const Scalar half = precise(0.5);
    Scalar centred = unscaled(y + half) - half;
    const Scalar last = precise(length_ - 1);
    const Scalar width = precise(target_.size);
    const Scalar single = less_equal(width, precise(1.0));
    switch (options_.coordinates) {
      case Coordinates::HalfPixel:
        return centred;
      case Coordinates::HalfPixelSymmetric:
        return half * last + unscaled(y + half - half * width);
      case Coordinates::PytorchHalfPixel:
        return select(less(precise(1.0), precise(target_.size)), centred, precise(0.0));
      case Coordinates::AlignCorners:
        return select(single, precise(0.0), y * last / (width - precise(1.0)));
      case Coordinates::Asymmetric:
        return unscaled(y);
      case Coordinates::TfHalfPixelForNearest:
        return unscaled(y + half);
      case Coordinates::CropAndResize:
        break;
    }
    const Scalar begin = target_.crop_begin ? cast(DType::F64, target_.crop_begin) : precise(0.0);
    const Scalar end = target_.crop_end ? cast(DType::F64, target_.crop_end) : precise(1.0);
    const Scalar span = (end - begin) * last;
    // The ends arrive in float32. Finer than that, a sample on the edge might fall just outside.
    const Scalar offset = select(single, half * span, y * span / (width - precise(1.0)));
    return cast(DType::F64, cast(DType::F32, begin * last + offset));
  }

  Scalar rounded(const Scalar& position) const {
    switch (options_.rounding) {
      case NearestRounding::HalfDown:
        return unary(ScalarOp::Ceil, position - precise(0.5));
      case NearestRounding::HalfUp:
        return unary(ScalarOp::Floor, position + precise(0.5));
      case NearestRounding::Floor:
        return unary(ScalarOp::Floor, position);
      case NearestRounding::Ceil:
        return unary(ScalarOp::Ceil, position);
      case NearestRounding::CeilIfShrinking:
        return select(less(precise(target_.size), precise(length_)),
                      unary(ScalarOp::Ceil, position), unary(ScalarOp::Floor, position));
      case NearestRounding::HalfEven:
        break;
    }
    return unary(ScalarOp::Round, position);
  }

  /// Half the count of samples for one element. Antialiasing widens the filter as the axis shrinks.
  Index reach() const {
    const int64_t support = options_.interpolation == Interpolation::Cubic ? 2 : 1;
    if (!options_.antialias) return support;
    const std::optional<double> scale = constant_scale();
    // The size is at most half an element more than the scale gives.
    if (!scale) return max(ceil_div(length_ * support * 2, max(target_.size * 2 - 1, 1)), support);
    const double widened = static_cast<double>(support) / std::clamp(*scale, 1e-9, 1.0);
    return static_cast<int64_t>(std::ceil(widened));
  }

  Scalar tap_position(const Index& output, const Index& tap) const {
    return cast(DType::I64, unary(ScalarOp::Floor, source(output))) +
           index_value(tap + 1 - reach());
  }

  Scalar tap_weight(const Index& output, const Index& tap) const {
    const Scalar position = tap_position(output, tap);
    Scalar distance = cast(DType::F64, position) - source(output);
    if (options_.antialias) distance = distance / max(unscaled(precise(1.0)), precise(1.0));
    Scalar weight =
        interpolation_weight(options_.interpolation, distance, options_.cubic_coefficient);
    if (!options_.exclude_outside) return weight;
    return select(equal(clamp_position(position, length_), position), weight, precise(0.0));
  }

  ValueId blend() {
    const Index taps = reach() * 2;
    const ValueId positions = builder_.compute({taps, target_.size}, [&](const Indices& i) {
      return clamp_position(tap_position(i[1], i[0]), length_);
    });
    const ValueId weights = builder_.compute({taps, target_.size}, [&](const Indices& i) {
      Scalar weight = tap_weight(i[1], i[0]);
      if (options_.antialias || options_.exclude_outside) {
        weight = weight / reduce(ScalarOp::Add, {taps},
                                 [&](const Indices& k) { return tap_weight(i[1], k[0]); });
      }
      return cast(builder_.dtype(x_), weight);
    });
    return finish([&](const Indices& i) {
      const auto term = [&](const Indices& k) {
        const Indices entry = {k[0], i[axis_]};
        return builder_.at(weights, entry) * sample(i, builder_.at(positions, entry));
      };
      if (!provably_at_most(taps, 4) || !taps.is_constant()) {
        return reduce(ScalarOp::Add, {taps}, term);
      }
      Scalar sum = term({0});
      for (int64_t k = 1; k < taps.constant_term(); ++k) sum = sum + term({k});
      return sum;
    });
  }

  Scalar sample(const Indices& i, const Scalar& position) const {
    return lookup(position, length_,
                  [&](const Index& from) { return builder_.at(x_, replaced(i, axis_, from)); });
  }

  ValueId finish(const std::function<Scalar(const Indices&)>& element) {
    const Indices shape = replaced(builder_.shape(x_), axis_, target_.size);
    if (options_.coordinates != Coordinates::CropAndResize) return builder_.compute(shape, element);
    return builder_.compute(shape, [&](const Indices& i) {
      const Scalar position = source(i[axis_]);
      const Scalar outside = less(position, precise(0.0)) | less(precise(length_ - 1), position);
      return select(outside, number(builder_.dtype(x_), options_.extrapolation), element(i));
    });
  }

  Builder& builder_;
  ValueId x_;
  const ResizedAxis& target_;
  const Resize& options_;
  size_t axis_;
  Index length_;
};

}  // namespace

Scalar clamp_position(const Scalar& position, const Index& size) {
  return min(max(position, index_value(0)), index_value(size - 1));
}

Scalar interpolation_weight(Interpolation interpolation, const Scalar& distance,
                            double cubic_coefficient) {
  const Scalar d = unary(ScalarOp::Abs, distance);
  if (interpolation == Interpolation::Linear) return max(like(d, 1) - d, like(d, 0));
  const double a = cubic_coefficient;
  const Scalar near = (like(d, a + 2) * d - like(d, a + 3)) * d * d + like(d, 1);
  const Scalar far = like(d, a) * (((d - like(d, 5)) * d + like(d, 8)) * d - like(d, 4));
  return select(less_equal(d, like(d, 1)), near, select(less(d, like(d, 2)), far, like(d, 0)));
}

ValueId resize(Builder& builder, ValueId x, const std::vector<ResizedAxis>& axes,
               const Resize& options) {
  const DType dtype = builder.dtype(x);
  DType working = dtype;
  if (options.interpolation != Interpolation::Nearest) {
    working = size_of(dtype) <= 2 || dtype == DType::F32 ? DType::F32 : DType::F64;
  }
  ValueId result = working == dtype ? x : cast(builder, x, working);
  // Inner axes first: their gathers are the slow ones, and there are fewer before enlarging.
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    builder.require_at_most(0, axis->size, "a size must not be negative");
    result = AxisResizer(builder, result, *axis, options).run();
  }
  if (working == dtype) return result == x ? copy(builder, x) : result;
  return elementwise(builder, result, [&](const Scalar& element) {
    return cast(dtype, is_float(dtype) ? element : unary(ScalarOp::Round, element));
  });
}

}  // namespace insitu::ops
