#include "ops/normalization.h"

#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

/// The attribute `axis` and every axis after it.
ops::Axes trailing_axes(Call& call, int64_t default_axis) {
  const size_t rank = call.builder().rank(call.input(0));
  return ops::axes_from(ops::resolve_axis(call.builder(), call.integer("axis", default_axis), rank),
                        rank);
}

/// Up to opset 12, the input counts as a matrix that is cut at `axis`.
ops::Axes softmax_axes(Call& call) {
  return call.opset() < 13 ? trailing_axes(call, 1) : ops::Axes{call.integer("axis", -1)};
}

ValueId import_hardmax(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.float_input(0);
  const Indices& shape = builder.shape(x);
  const std::vector<size_t> axes = ops::resolve_axes(builder, softmax_axes(call), shape.size());
  const auto count = [&](size_t first, size_t last) {
    return product(ops::sublist(shape, first, last));
  };
  const Indices folded = {count(0, axes.front()), count(axes.front(), axes.back() + 1),
                          count(axes.back() + 1, shape.size())};
  const ValueId best =
      ops::arg_extreme(builder, ScalarOp::Max, ops::reshape(builder, x, folded), {.axis = 1});
  const ValueId marks = builder.compute(folded, [&](const Indices& i) {
    return cast(builder.dtype(x), equal(builder.at(best, {i[0], i[2]}), index_value(i[1])));
  });
  return ops::reshape(builder, marks, shape);
}

ops::Norm norm_of(Call& call, bool has_shift) {
  return {call.input(1), has_shift ? call.optional_input(2) : std::nullopt,
          call.real("epsilon", 1e-5)};
}

ValueId converted(Builder& builder, ValueId x, DType dtype) {
  return builder.dtype(x) == dtype ? x : ops::cast(builder, x, dtype);
}

/// Statistics are in float32 at least, so `stash_type` matters only if it is wider than the data.
ValueId stashed_input(Call& call) {
  const ValueId x = call.float_input(0);
  const bool wider = call.dtype("stash_type", DType::F32) == DType::F64;
  return wider ? converted(call.builder(), x, DType::F64) : x;
}

Items import_layer_norm(Call& call) {
  Builder& builder = call.builder();
  const ops::Normalized norm =
      ops::layer_norm(builder, stashed_input(call), trailing_axes(call, -1), norm_of(call, true));
  const ValueId result = converted(builder, norm.result, builder.dtype(call.input(0)));
  if (call.output_count() == 1) return {result};
  const DType stash = call.dtype("stash_type", DType::F32);
  return {result, converted(builder, norm.mean, stash),
          converted(builder, norm.inverse_deviation, stash)};
}

ValueId import_rms_norm(Call& call) {
  Builder& builder = call.builder();
  const ValueId result =
      ops::rms_norm(builder, stashed_input(call), trailing_axes(call, -1), norm_of(call, false));
  return converted(builder, result, builder.dtype(call.input(1)));
}

/// Those after the batch and the channel.
ops::Axes spatial_axes(Call& call) {
  ops::require_min_rank(call.builder(), call.input(0), 2, "the input");
  return ops::axes_from(2, call.builder().rank(call.input(0)));
}

/// With `spatial=0`, every element of an entry of the batch has statistics of its own.
ValueId batch_norm_by_position(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  ops::require_min_rank(builder, x, 2, "the input");
  const Indices& shape = builder.shape(x);
  const Indices entry = ops::removed(shape, 0);
  const auto flat = [&](size_t position) {
    const ValueId given = call.float_input(position, entry.size());
    return ops::flatten(builder, ops::broadcast_to(builder, given, entry));
  };
  const ops::Norm norm{flat(1), flat(2), call.real("epsilon", 1e-5)};
  const ValueId mean = flat(3);
  const ValueId variance = flat(4);
  const ValueId rows = ops::reshape(builder, x, {shape[0], product(entry)});
  return ops::reshape(builder, ops::batch_norm(builder, rows, mean, variance, 1, norm), shape);
}

Items import_batch_norm(Call& call) {
  Builder& builder = call.builder();
  ValueId x = call.float_input(0);
  const double momentum = call.real("momentum", 0.9);
  if (call.opset() < 9 && !call.flag("spatial", true)) return {batch_norm_by_position(call)};
  const ops::Norm norm = norm_of(call, true);
  const ValueId mean = call.float_input(3, 1);
  const ValueId variance = call.float_input(4, 1);
  if (call.opset() < 14 || !call.flag("training_mode")) {
    if (builder.rank(x) != 1) return {ops::batch_norm(builder, x, mean, variance, 1, norm)};
    x = ops::batch_norm(builder, ops::expand_dims(builder, x, {1}), mean, variance, 1, norm);
    return {ops::squeeze(builder, x, ops::Axes{1})};
  }
  ops::Over over{spatial_axes(call)};
  over.axes.insert(over.axes.begin(), 0);
  const ValueId wide = converted(builder, x, ops::working_type(builder.dtype(x)));
  const ValueId batch_mean = ops::mean(builder, wide, over);
  const ValueId batch_variance = ops::variance(builder, wide, over);
  const auto updated = [&](ValueId running, ValueId current) {
    return ops::elementwise(builder, {running, current}, [&](const ops::Scalars& s) {
      const Scalar old = cast(s[1].dtype(), s[0]);
      return cast(s[0].dtype(),
                  old * ops::like(old, momentum) + s[1] * ops::like(old, 1 - momentum));
    });
  };
  return {ops::batch_norm(builder, x, batch_mean, batch_variance, 1, norm),
          updated(mean, batch_mean), updated(variance, batch_variance)};
}

ValueId import_group_norm(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = stashed_input(call);
  const ops::Axes axes = spatial_axes(call);
  const int64_t groups = call.positive("num_groups");
  ops::Norm norm = norm_of(call, true);
  if (call.opset() < 21) {  // The scale and the bias had an entry for each group.
    const Index members = floor_div(builder.shape(x)[1], groups);
    norm.scale = ops::repeat(builder, call.input(1, 1), members, 0);
    norm.shift = ops::repeat(builder, call.input(2, 1), members, 0);
  }
  return converted(builder, ops::group_norm(builder, x, groups, 1, axes, norm),
                   builder.dtype(call.input(0)));
}

ValueId import_mean_variance_norm(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.float_input(0);
  const ops::Over over{call.has("axes") ? call.integers("axes") : ops::Axes{0, 2, 3}, true};
  const ValueIds operands = {x, ops::mean(builder, x, over), ops::variance(builder, x, over)};
  return ops::elementwise(builder, operands, [](const ops::Scalars& s) {
    const Scalar deviation = unary(ScalarOp::Sqrt, ops::widen(s[2]));
    return cast(s[0].dtype(), ops::widen(s[0] - s[1]) / (deviation + ops::like(deviation, 1e-9)));
  });
}

ValueId import_lp_norm(Call& call) {
  Builder& builder = call.builder();
  const ValueId data = call.float_input(0);
  const int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) call.fail("p must be 1 or 2, not {}", p);
  const ValueId sums = ops::reduce(
      builder, ScalarOp::Add, converted(builder, data, ops::working_type(builder.dtype(data))),
      {{call.integer("axis", -1)}, true},
      [&](const Scalar& x) { return p == 1 ? unary(ScalarOp::Abs, x) : x * x; });
  return ops::elementwise(builder, {data, sums}, [&](const ops::Scalars& s) {
    const Scalar length = p == 1 ? s[1] : unary(ScalarOp::Sqrt, s[1]);
    const Scalar zero = ops::like(length, 0);
    return cast(s[0].dtype(), select(equal(length, zero), zero, ops::widen(s[0]) / length));
  });
}

ValueId import_local_response_norm(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.float_input(0);
  ops::require_min_rank(builder, x, 2, "the input");
  const int64_t size = call.positive("size");
  const double alpha = call.real("alpha", 1e-4) / static_cast<double>(size);
  const double beta = call.real("beta", 0.75);
  const double bias = call.real("bias", 1);
  ops::Padding padding{Indices(builder.rank(x)), Indices(builder.rank(x))};
  padding.before[1] = (size - 1) / 2;
  padding.after[1] = size / 2;
  const ValueId padded = ops::pad(builder, x, padding);
  return builder.compute(builder.shape(x), [&](const Indices& i) {
    const Scalar sum = reduce(ScalarOp::Add, {size}, [&](const Indices& k) {
      const Scalar neighbour = ops::widen(builder.at(padded, ops::replaced(i, 1, i[1] + k[0])));
      return neighbour * neighbour;
    });
    const Scalar base = ops::like(sum, bias) + ops::like(sum, alpha) * sum;
    return cast(builder.dtype(x),
                ops::widen(builder.at(x, i)) / binary(ScalarOp::Pow, base, ops::like(sum, beta)));
  });
}

}  // namespace

void add_normalization_operators(OperatorTable& table) {
  table.add("Softmax", [](Call& call) {
    return ops::softmax(call.builder(), call.float_input(0), softmax_axes(call));
  });
  table.add("LogSoftmax", [](Call& call) {
    return ops::log_softmax(call.builder(), call.float_input(0), softmax_axes(call));
  });
  table.add("Hardmax", import_hardmax);
  table.add("LayerNormalization", import_layer_norm);
  table.add("RMSNormalization", import_rms_norm);
  table.add("SimplifiedLayerNormalization", import_rms_norm);
  Operator& batch_norm = table.add("BatchNormalization", import_batch_norm);
  batch_norm.oldest_opset = 7;
  batch_norm.limits = "Training is refused before opset 14.";
  table.add("InstanceNormalization", [](Call& call) {
    return ops::instance_norm(call.builder(), call.float_input(0), 1, spatial_axes(call),
                              norm_of(call, true));
  });
  table.add("GroupNormalization", import_group_norm);
  table.add("MeanVarianceNormalization", import_mean_variance_norm);
  table.add("LpNormalization", import_lp_norm);
  table.add("LRN", import_local_response_norm);
}

}  // namespace insitu::onnx
