#include "onnx/operators/window.h"
#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/pooling.h"
#include "ops/reduction.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

enum class AutoPad : uint8_t { Explicit, Valid, SameUpper, SameLower };

AutoPad auto_pad(Call& call) {
  return call.choice_of<AutoPad>("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

Indices spatial_sizes(const Builder& builder, ValueId x) {
  ops::require_min_rank(builder, x, 3, "the input");
  return ops::sublist(builder.shape(x), 2, builder.rank(x));
}

ops::Window padded_window(Call& call, const Indices& sizes, const Indices& kernel) {
  ops::Window window = explicit_window(call, sizes.size());
  const AutoPad mode = auto_pad(call);
  if (mode == AutoPad::Explicit) return window;
  window.pad_before = window.pad_after = Indices(sizes.size());
  if (mode == AutoPad::Valid) return window;
  return ops::with_same_padding(
      call.builder(), window, sizes, kernel,
      mode == AutoPad::SameUpper ? ops::OddPadding::After : ops::OddPadding::Before);
}

Indices kernel_of(Call& call, ValueId x, ValueId weight) {
  ops::require_rank(call.builder(), weight, call.builder().rank(x), "the weight");
  Indices kernel = spatial_sizes(call.builder(), weight);
  const Integers stated = call.integers("kernel_shape");
  if (!stated.empty() && stated.size() != kernel.size()) call.fail("kernel_shape has a wrong rank");
  for (size_t d = 0; d < stated.size(); ++d) {
    ops::same_size(call.builder(), kernel[d], stated[d], "kernel_shape and the weight");
  }
  return kernel;
}

ValueId with_bias(Call& call, ValueId x) {
  return call.has_input(2) ? ops::add_bias(call.builder(), x, call.input(2)) : x;
}

ValueId import_conv(Call& call) {
  const ValueId x = call.float_input(0);
  const ValueId weight = call.input(1);
  return with_bias(
      call, ops::convolution(call.builder(), x, weight, convolution_options(call, x, weight)));
}

ValueId import_conv_transpose(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.float_input(0);
  const ValueId weight = call.input(1);
  const Indices sizes = spatial_sizes(builder, x);
  const size_t rank = sizes.size();
  const Indices kernel = kernel_of(call, x, weight);
  ops::Window window = explicit_window(call, rank);
  const AutoPad mode = auto_pad(call);
  const Integers extra =
      call.has("output_padding") ? call.integers("output_padding") : Integers(rank);
  Indices wanted = to_indices(call.integers("output_shape"));
  if (wanted.size() == rank + 2) wanted = ops::sublist(wanted, 2, rank + 2);
  if (extra.size() != rank || (!wanted.empty() && wanted.size() != rank)) {
    call.fail("output_padding and output_shape need an entry for each spatial dimension");
  }
  for (size_t d = 0; d < rank; ++d) {
    if (!wanted.empty() || mode == AutoPad::SameUpper || mode == AutoPad::SameLower) {
      const Index whole = (sizes[d] - 1) * window.strides[d] + extra[d] +
                          ops::dilated(kernel[d], window.dilations[d]);
      const Index cut = whole - (wanted.empty() ? sizes[d] * window.strides[d] : wanted[d]);
      window.pad_before[d] = floor_div(max(cut, 0) + (mode == AutoPad::SameUpper ? 0 : 1), 2);
      window.pad_after[d] = cut - window.pad_before[d];
    } else if (mode == AutoPad::Valid) {
      window.pad_before[d] = window.pad_after[d] = 0;
    }
    window.pad_after[d] = window.pad_after[d] - extra[d];
  }
  return with_bias(
      call, ops::transposed_convolution(builder, x, weight, {window, call.positive("group", 1)}));
}

Indices pool_kernel(Call& call, size_t spatial_rank) {
  Indices kernel = to_indices(call.integers("kernel_shape"));
  if (kernel.size() != spatial_rank) {
    call.fail("kernel_shape needs {} entries, not {}", spatial_rank, kernel.size());
  }
  for (const Index& size : kernel) call.builder().require_at_most(1, size, "a kernel is not empty");
  return kernel;
}

Items import_max_pool(Call& call) {
  const ValueId x = call.input(0);
  const ops::Pool pool = pool_options(call, x);
  const bool column_major = call.flag("storage_order");
  const ValueId maxima = ops::max_pool(call.builder(), x, pool);
  if (!call.wants_output(1)) return {maxima};
  return {maxima, ops::max_pool_positions(call.builder(), x, maxima, pool, column_major)};
}

ops::Over whole_maps(Call& call) {
  ops::require_min_rank(call.builder(), call.input(0), 2, "the input");
  return {ops::axes_from(2, call.builder().rank(call.input(0))), true};
}

/// The p-norm of the groups of elements that `sum` adds up.
ValueId lp_pool(Call& call, const std::function<ValueId(ValueId)>& sum) {
  Builder& builder = call.builder();
  const ValueId data = call.float_input(0);
  const auto p = static_cast<double>(call.positive("p", 2));
  const ValueId powers = ops::elementwise(builder, data, [&](const Scalar& element) {
    const Scalar x = unary(ScalarOp::Abs, ops::widen(element));
    return p == 2 ? x * x : binary(ScalarOp::Pow, x, ops::like(x, p));
  });
  return ops::elementwise(builder, sum(powers), [&](const Scalar& x) {
    return cast(builder.dtype(data),
                p == 2 ? unary(ScalarOp::Sqrt, x) : binary(ScalarOp::Pow, x, ops::like(x, 1 / p)));
  });
}

ValueId import_max_unpool(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  const Indices sizes = spatial_sizes(builder, x);
  const Indices kernel = pool_kernel(call, sizes.size());
  const ops::Window window = explicit_window(call, sizes.size());
  Indices shape = builder.shape(x);
  for (size_t d = 0; d < sizes.size(); ++d) {
    shape[d + 2] =
        (sizes[d] - 1) * window.strides[d] + kernel[d] - window.pad_before[d] - window.pad_after[d];
  }
  // MaxPool's indices count in its input's shape, which only `output_shape` can give exactly.
  if (call.has_input(2)) shape = sizes_in(call, call.input(2), "output shape");
  ops::require_rank(builder, x, shape.size(), "the input, for this output shape,");
  for (const Index& size : shape) {
    builder.require_at_most(0, size, "the padding must fit in the result");
  }
  const Indices flat = {product(builder.shape(x))};
  const ValueId zeros = ops::full(builder, {product(shape)}, number(builder.dtype(x), 0));
  const ValueId positions = ops::reshape(builder, call.input(1), flat);
  const ValueId scattered =
      ops::scatter_elements(builder, zeros, positions, ops::reshape(builder, x, flat), 0);
  return ops::reshape(builder, scattered, shape);
}

/// The result, and the last positions of the past and of `x`, both [batch, channels, positions].
Items convolve_causally(Call& call, ValueId x, std::optional<ValueId> past, int64_t dilation) {
  Builder& builder = call.builder();
  const ValueId weight = call.input(1, 3);
  const Indices& shape = builder.shape(x);
  const Index kept = (builder.shape(weight)[2] - 1) * dilation;
  builder.require_at_most(0, kept, "a kernel is not empty");
  if (!past) past = ops::full(builder, {shape[0], shape[1], kept}, number(builder.dtype(x), 0));
  ops::same_size(builder, builder.shape(*past)[2], kept, "the state and the kernel, less one,");
  const ValueId whole = ops::concat(builder, {*past, x}, 2);
  const int64_t channels = fixed_size(call, builder.shape(weight)[0], "the count of channels");
  ValueId result = with_bias(
      call, ops::convolution(builder, whole, weight, {{.dilations = {dilation}}, channels}));
  if (call.choice("activation", {"none", "silu", "swish"}) != "none") {
    result = ops::elementwise(builder, result, ops::silu);
  }
  return {result, ops::crop(builder, whole, {{0, shape[0]}, {0, shape[1]}, {shape[2], kept}})};
}

Items import_causal_conv(Call& call) {
  const auto past = call.has_input(3) ? std::optional(call.input(3, 3)) : std::nullopt;
  return convolve_causally(call, call.float_input(0, 3), past, 1);
}

/// With `channels_last`, the channels may be several dimensions.
Items import_contributed_causal_conv(Call& call) {
  Builder& builder = call.builder();
  call.require_default("ndim", 1);
  call.require_default("state_channels_last", -1);
  for (const char* name : {"state_window", "state_update_capacity", "state_length",
                           "input_channel_offset", "input_channels"}) {
    call.require_default(name, 0);
  }
  const bool channels_last = call.flag("channels_last");
  const auto channels_first = [&](size_t position) {
    if (!channels_last) return call.float_input(position, 3);
    const ValueId x = call.float_input(position);
    ops::require_min_rank(builder, x, 3, "the input and the state");
    const Indices& shape = builder.shape(x);
    const Index channels = product(ops::sublist(shape, 2, shape.size()));
    return ops::permute(builder, ops::reshape(builder, x, {shape[0], shape[1], channels}),
                        {0, 2, 1});
  };
  const auto past = call.has_input(3) ? std::optional(channels_first(3)) : std::nullopt;
  Items results = convolve_causally(call, channels_first(0), past, call.positive("dilation", 1));
  if (!channels_last) return results;
  for (Item& result : results) {
    const ValueId x = ops::permute(builder, call.as_tensor(result), {0, 2, 1});
    result = ops::reshape(builder, x,
                          ops::replaced(builder.shape(call.input(0)), 1, builder.shape(x)[1]));
  }
  return results;
}

}  // namespace

ops::Window explicit_window(Call& call, size_t spatial_rank) {
  ops::Window window{call.integers("strides"), call.integers("dilations")};
  if (const Indices pads = to_indices(call.integers("pads")); !pads.empty()) {
    if (pads.size() != 2 * spatial_rank) {
      call.fail("pads needs {} entries, not {}", 2 * spatial_rank, pads.size());
    }
    window.pad_before = ops::sublist(pads, 0, spatial_rank);
    window.pad_after = ops::sublist(pads, spatial_rank, pads.size());
  }
  return ops::complete(call.builder(), window, spatial_rank);
}

ops::Pool pool_options(Call& call, ValueId x) {
  const Indices sizes = spatial_sizes(call.builder(), x);
  const Indices kernel = pool_kernel(call, sizes.size());
  const bool is_same = auto_pad(call) == AutoPad::SameUpper || auto_pad(call) == AutoPad::SameLower;
  return {kernel, padded_window(call, sizes, kernel), call.flag("ceil_mode") && !is_same};
}

ops::Convolution convolution_options(Call& call, ValueId x, ValueId weight) {
  const Indices sizes = spatial_sizes(call.builder(), x);
  return {padded_window(call, sizes, kernel_of(call, x, weight)), call.positive("group", 1)};
}

void add_convolution_operators(OperatorTable& table) {
  table.add("Conv", import_conv);
  table.add("ConvTranspose", import_conv_transpose);
  table.add("CausalConvWithState", import_causal_conv);
  table.add("com.microsoft.CausalConvWithState", import_contributed_causal_conv).limits =
      "One spatial dimension, and no `state_window`.";
  table.add("MaxPool", import_max_pool);
  table.add("MaxUnpool", import_max_unpool).limits =
      "Indices count in `output_shape`, if that is given.";
  table.add("AveragePool", [](Call& call) {
    return ops::average_pool(call.builder(), call.float_input(0), pool_options(call, call.input(0)),
                             call.flag("count_include_pad"));
  });
  table.add("LpPool", [](Call& call) {
    return lp_pool(
        call, [&](ValueId x) { return ops::sum_pool(call.builder(), x, pool_options(call, x)); });
  });
  table.add("GlobalAveragePool", [](Call& call) {
    return ops::mean(call.builder(), call.float_input(0), whole_maps(call));
  });
  table.add("GlobalMaxPool", [](Call& call) {
    return ops::reduce(call.builder(), ScalarOp::Max, call.input(0), whole_maps(call));
  });
  table.add("GlobalLpPool", [](Call& call) {
    return lp_pool(call, [&](ValueId x) {
      return ops::reduce(call.builder(), ScalarOp::Add, x, whole_maps(call));
    });
  });
}

}  // namespace insitu::onnx
