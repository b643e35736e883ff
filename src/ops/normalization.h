#pragma once

#include <optional>

#include "ops/shape.h"

namespace insitu::ops {

/// Over all of `axes` together.
ValueId softmax(Builder& builder, ValueId x, const Axes& axes);
struct Softmax {
  ValueId result;
  ValueId peak;   ///< The maximum, with the reduced dimensions as 1; float32 for half-width data.
  ValueId total;  ///< The sum of exp(x - peak), in the same form.
};
Softmax softmax_with_peak(Builder& builder, ValueId x, const Axes& axes);
ValueId log_softmax(Builder& builder, ValueId x, const Axes& axes);

/// y = normalised * scale + shift. They may have other float dtypes than the data.
struct Norm {
  std::optional<ValueId> scale;
  std::optional<ValueId> shift;
  double epsilon = 1e-5;
};

struct Normalized {
  ValueId result;
  /// These keep the reduced dimensions as 1, and are float32 for half-width data.
  ValueId mean;
  ValueId variance;
  ValueId inverse_deviation;
};

/// Here the scale and the shift broadcast to the shape of `x`.
Normalized layer_norm(Builder& builder, ValueId x, const Axes& axes, const Norm& norm);
ValueId rms_norm(Builder& builder, ValueId x, const Axes& axes, const Norm& norm);

/// From here on they are vectors, with an entry for each channel.
ValueId batch_norm(Builder& builder, ValueId x, ValueId mean, ValueId variance,
                   int64_t channel_axis, const Norm& norm);
/// Normalises over `axes` and each group's channels. Instance norm is `instance_norm`.
ValueId group_norm(Builder& builder, ValueId x, int64_t groups, int64_t channel_axis,
                   const Axes& axes, const Norm& norm);
ValueId instance_norm(Builder& builder, ValueId x, int64_t channel_axis, const Axes& axes,
                      const Norm& norm);

}  // namespace insitu::ops
