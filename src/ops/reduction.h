#pragma once

#include <functional>

#include "ops/shape.h"

namespace insitu::ops {

/// No axes means that nothing is reduced: pass `axes_from(0, rank)` for everything.
struct Over {
  Axes axes;
  bool keep_dims = false;
};

/// `reducer` is Add, Mul, Min or Max. `before` maps each element, and `after` each result.
ValueId reduce(Builder& builder, ScalarOp reducer, ValueId x, const Over& over,
               const std::function<Scalar(const Scalar&)>& before = {},
               const std::function<Scalar(const Scalar&)>& after = {});
/// For integers, the quotient truncates.
ValueId mean(Builder& builder, ValueId x, const Over& over);
/// The mean squared deviation.
ValueId variance(Builder& builder, ValueId x, const Over& over);
/// Both are float32 for half-width data, and 64 bits wide for integers.
struct Moments {
  ValueId mean;
  ValueId variance;
};
Moments moments(Builder& builder, ValueId x, const Over& over);
ValueId log_sum_exp(Builder& builder, ValueId x, const Over& over);

struct ArgExtreme {
  int64_t axis = 0;
  bool keep_dims = false;
  bool last = false;  ///< Of equal elements, take the last.
};
/// The int64 position of the Min or the Max. NaN counts as both.
ValueId arg_extreme(Builder& builder, ScalarOp reducer, ValueId x, const ArgExtreme& options);

struct Running {
  int64_t axis = 0;
  bool exclusive = false;
  bool reverse = false;
};
/// The running sum (Add), product (Mul), minimum or maximum.
ValueId cumulative(Builder& builder, ScalarOp reducer, ValueId x, const Running& options);

}  // namespace insitu::ops
