#include "onnx/operators/window.h"
#include "onnx/table.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/linear_algebra.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

/// Rounds the float `scaled` to the nearest even integer, adds the zero point, and saturates.
Scalar quantized(const Scalar& scaled, const Scalar& zero_point) {
  const Scalar whole = unary(ScalarOp::Round, ops::widen(scaled));
  return cast(zero_point.dtype(), whole + cast(whole.dtype(), zero_point));
}

/// Reads a scale or a zero point that holds for all of input 0, for each slice along `axis`, or for
/// each block along it. The function takes the indices of an element.
std::function<Scalar(const Indices&)> quantization_parameter(Call& call, size_t position) {
  Builder& builder = call.builder();
  const ValueId parameter = call.input(position);
  const Indices& shape = builder.shape(call.input(0));
  const int64_t stated_axis = call.integer("axis", 1);
  const int64_t block = call.integer("block_size", 0);
  if (product(builder.shape(parameter)) == 1 && block <= 0) {
    return [only = call.scalar(position)](const Indices&) { return only; };
  }
  const size_t axis = ops::resolve_axis(builder, stated_axis, shape.size());
  const Indices expected =
      block > 0 ? ops::replaced(shape, axis, ceil_div(shape[axis], block)) : Indices{shape[axis]};
  call.input(position, expected.size());
  for (size_t d = 0; d < expected.size(); ++d) {
    ops::same_size(builder, builder.shape(parameter)[d], expected[d], "the data and its scales");
  }
  return [&builder, parameter, axis, block](const Indices& i) {
    return builder.at(parameter, block > 0 ? ops::replaced(i, axis, floor_div(i[axis], block))
                                           : Indices{i[axis]});
  };
}

ValueId import_quantize(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.input(0);
  call.ignore("saturate");
  const DType precision = call.dtype("precision", builder.dtype(call.input(1)));
  const DType dividing = is_float(precision) ? precision : DType::F64;
  const DType dtype =
      call.dtype("output_dtype", call.has_input(2) ? builder.dtype(call.input(2)) : DType::U8);
  if (!is_integer(dtype)) call.fail("it cannot give {}", to_string(dtype));
  const auto scale = quantization_parameter(call, 1);
  const auto zero_point = call.has_input(2) ? quantization_parameter(call, 2) : nullptr;
  return builder.compute(builder.shape(x), [&](const Indices& i) {
    return quantized(cast(dividing, builder.at(x, i)) / cast(dividing, scale(i)),
                     zero_point ? cast(dtype, zero_point(i)) : integer(dtype, 0));
  });
}

ValueId import_dequantize(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = call.integer_input(0);
  const DType dtype = call.dtype("output_dtype", builder.dtype(call.float_input(1)));
  const auto scale = quantization_parameter(call, 1);
  const auto zero_point = call.has_input(2) ? quantization_parameter(call, 2) : nullptr;
  return builder.compute(builder.shape(x), [&](const Indices& i) {
    Scalar steps = cast(DType::I32, builder.at(x, i));
    if (zero_point) steps = steps - cast(DType::I32, zero_point(i));
    const Scalar step = ops::widen(scale(i));
    return cast(dtype, cast(step.dtype(), steps) * step);
  });
}

Items import_dynamic_quantize(Call& call) {
  Builder& builder = call.builder();
  const ValueId data = call.float_input(0);
  const auto extreme = [&](ScalarOp reducer) {
    const ValueId found =
        ops::reduce(builder, reducer, data, {ops::axes_from(0, builder.rank(data))});
    return binary(reducer, builder.at(found, {}), number(builder.dtype(data), 0));
  };
  const Scalar low = extreme(ScalarOp::Min);
  const Scalar range = extreme(ScalarOp::Max) - low;
  const ValueId scale = ops::full(
      builder, {},
      select(equal(range, ops::like(low, 0)), ops::like(low, 1), range / ops::like(low, 255)));
  const Scalar step = builder.at(scale, {});
  const ValueId zero_point = ops::full(builder, {}, quantized(-low / step, integer(DType::U8, 0)));
  const ValueId result = ops::elementwise(builder, data, [&](const Scalar& x) {
    return quantized(x / step, builder.at(zero_point, {}));
  });
  return {result, scale, zero_point};
}

/// An input that is a scalar or has an entry for each slice, shaped so that it broadcasts along
/// the axis that has `inner_axes` after it.
ValueId lined_up(Call& call, size_t position, size_t inner_axes) {
  Builder& builder = call.builder();
  const ValueId parameter = call.input(position);
  const Indices& shape = builder.shape(parameter);
  if (product(shape) == 1) return ops::full(builder, {}, call.scalar(position));
  if (shape.size() != 1) return parameter;
  return ops::reshape(builder, parameter, ops::joined(shape, Indices(inner_axes, 1)));
}

/// An input less its zero point, in int32.
ValueId centred(Call& call, size_t position, size_t zero_point, size_t inner_axes) {
  Builder& builder = call.builder();
  const ValueId x = call.integer_input(position);
  if (!call.has_input(zero_point)) return ops::cast(builder, x, DType::I32);
  const ValueId zero = lined_up(call, zero_point, inner_axes);
  ops::require_broadcast(builder, builder.shape(zero), builder.shape(x));
  return ops::elementwise(builder, x, zero, [](const Scalar& a, const Scalar& b) {
    return cast(DType::I32, a) - cast(DType::I32, b);
  });
}

/// The positions of two operands and of their zero points among a node's inputs.
struct QuantizedOperands {
  size_t a;
  size_t a_zero;
  size_t b;
  size_t b_zero;
};
constexpr QuantizedOperands kIntegerOperands{0, 2, 1, 3};
constexpr QuantizedOperands kLinearOperands{0, 2, 3, 5};

ValueId integer_product(Call& call, const QuantizedOperands& at) {
  const ValueId a = centred(call, at.a, at.a_zero, 1);
  return ops::matmul(call.builder(), a, centred(call, at.b, at.b_zero, 0));
}

ValueId integer_convolution(Call& call, const QuantizedOperands& at) {
  Builder& builder = call.builder();
  const ops::Convolution options = convolution_options(call, call.input(at.a), call.input(at.b));
  const size_t rank = builder.rank(call.input(at.a));
  const ValueId x = centred(call, at.a, at.a_zero, rank - 2);
  return ops::convolution(builder, x, centred(call, at.b, at.b_zero, rank - 1), options);
}

/// Scales int32 sums to the output of a QLinear operator. The counts are as for `lined_up`.
ValueId requantize(Call& call, ValueId sums, size_t after_a, size_t after_b) {
  call.integer_input(7);
  const ValueIds operands = {sums, lined_up(call, 1, after_a), lined_up(call, 4, after_b),
                             lined_up(call, 6, after_a), lined_up(call, 7, after_a)};
  return ops::elementwise(call.builder(), operands, [](const ops::Scalars& s) {
    const auto real = [&](size_t i) { return cast(DType::F32, s[i]); };
    return quantized(real(0) * (real(1) * real(2) / real(3)), s[4]);
  });
}

ValueId import_qlinear_conv(Call& call) {
  ValueId sums = integer_convolution(call, kLinearOperands);
  if (call.has_input(8)) sums = ops::add_bias(call.builder(), sums, call.input(8));
  const size_t spatial = call.builder().rank(sums) - 2;
  return requantize(call, sums, spatial, spatial);
}

}  // namespace

void add_quantization_operators(OperatorTable& table) {
  table.add("QuantizeLinear", import_quantize);
  table.add("DequantizeLinear", import_dequantize);
  table.add("DynamicQuantizeLinear", import_dynamic_quantize);
  table.add("MatMulInteger", [](Call& call) { return integer_product(call, kIntegerOperands); });
  table.add("ConvInteger", [](Call& call) { return integer_convolution(call, kIntegerOperands); });
  table.add("QLinearMatMul", [](Call& call) {
    return requantize(call, integer_product(call, kLinearOperands), 1, 0);
  });
  table.add("QLinearConv", import_qlinear_conv);
}

}  // namespace insitu::onnx
