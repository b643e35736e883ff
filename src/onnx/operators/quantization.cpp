#include "onnx/operators/quantization.h"

#include "onnx/narrow.h"
#include "onnx/operators/cast.h"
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

/// Reads a scale or a zero point that holds for all of input 0, for each slice along `axis`, or for
/// each block along it. The function takes the indices of an element.
std::function<Scalar(const Indices&)> quantization_parameter(Call& call, size_t position) {
  Builder& builder = call.builder();
  const ValueId parameter = decoded_input(call, position);
  const Indices& shape = builder.shape(call.input(0));
  const int64_t stated_axis = call.integer("axis", 1);
  const int64_t block = call.integer("block_size", 0);
  if (product(builder.shape(parameter)) == 1 && block <= 0) {
    return [only = call.only_element(parameter)](const Indices&) { return only; };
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

/// The code of `scaled` plus the zero point, which for an integer type saturates.
Scalar quantized_narrow(const NarrowType& type, const Scalar& scaled, const Scalar& zero_point,
                        bool saturate) {
  const Scalar wide = ops::widen(scaled);
  const Scalar zero = cast(wide.dtype(), zero_point);
  if (!type.is_integer()) {
    // Adding 0 would turn -0 into 0.
    return encode(type, select(equal(zero, ops::like(zero, 0)), wide, wide + zero), {saturate});
  }
  const Scalar whole = cast(DType::I32, unary(ScalarOp::Round, wide) + zero);
  return encode(type, ops::clip(whole, integer(DType::I32, type.lowest()),
                                integer(DType::I32, type.highest())));
}

ValueId import_quantize(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = decoded_input(call, 0);
  const bool saturate = call.flag("saturate", true);
  const auto scale = quantization_parameter(call, 1);
  const auto zero_point = call.has_input(2) ? quantization_parameter(call, 2) : nullptr;
  const int64_t stated = call.integer("output_dtype", 0);
  const NarrowType* narrow = stated != 0 ? find_narrow_type(stated) : call.narrow_type(2);
  const DType dtype =
      narrow != nullptr
          ? DType::U8
          : call.dtype("output_dtype", zero_point ? builder.dtype(call.input(2)) : DType::U8);
  if (!is_integer(dtype)) call.fail("it cannot give {}", to_string(dtype));
  const ValueId result = builder.compute(builder.shape(x), [&](const Indices& i) {
    const Scalar step = scale(i);
    const DType precision = call.dtype("precision", step.dtype());
    const DType dividing = is_float(precision) ? precision : DType::F64;
    const Scalar scaled = cast(dividing, builder.at(x, i)) / cast(dividing, step);
    const Scalar zero = zero_point ? zero_point(i) : integer(dtype, 0);
    return narrow != nullptr ? quantized_narrow(*narrow, scaled, zero, saturate)
                             : quantized(scaled, cast(dtype, zero));
  });
  return call.as_narrow(result, narrow);
}

ValueId import_dequantize(Call& call) {
  Builder& builder = call.builder();
  call.integer_input(0);
  const ValueId x = decoded_input(call, 0);
  const DType exact = is_float(builder.dtype(x)) ? DType::F32 : DType::I32;
  const auto scale = quantization_parameter(call, 1);
  const auto zero_point = call.has_input(2) ? quantization_parameter(call, 2) : nullptr;
  return builder.compute(builder.shape(x), [&](const Indices& i) {
    Scalar steps = cast(exact, builder.at(x, i));
    if (zero_point) steps = steps - cast(exact, zero_point(i));
    const Scalar step = scale(i);
    if (!is_float(step.dtype())) call.fail("its scale cannot be {}", to_string(step.dtype()));
    const Scalar wide = ops::widen(step);
    return cast(call.dtype("output_dtype", step.dtype()), cast(wide.dtype(), steps) * wide);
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
  const Indices& shape = call.builder().shape(sums);
  const ValueIds operands = {sums, lined_up(call, 1, shape, after_a),
                             lined_up(call, 4, shape, after_b), lined_up(call, 6, shape, after_a),
                             lined_up(call, 7, shape, after_a)};
  return ops::elementwise(call.builder(), operands, [](const ops::Scalars& s) {
    const auto real = [&](size_t i) { return cast(DType::F32, s[i]); };
    return quantized(real(0) * (real(1) * real(2) / real(3)), s[4]);
  });
}

ValueId import_qlinear_conv(Call& call) {
  per_tensor(call, 1);
  ValueId sums = integer_convolution(call, kLinearOperands);
  if (call.has_input(8)) sums = ops::add_bias(call.builder(), sums, call.input(8));
  const size_t spatial = call.builder().rank(sums) - 2;
  return requantize(call, sums, spatial, spatial);
}

}  // namespace

Scalar unpacked(const Builder& builder, ValueId bytes, const Indices& i, int64_t bits) {
  const Indices byte = ops::replaced(i, i.size() - 1, floor_div(i.back(), 8 / bits));
  return bit_field(builder.at(bytes, byte), mod(i.back(), 8 / bits), bits);
}

Scalar quantized(const Scalar& scaled, const Scalar& zero_point) {
  const Scalar whole = unary(ScalarOp::Round, ops::widen(scaled));
  return cast(zero_point.dtype(), whole + cast(whole.dtype(), zero_point));
}

Scalar per_tensor(Call& call, size_t position) {
  Builder& builder = call.builder();
  const Indices& shape = builder.shape(call.input(position));
  builder.require_equal(
      product(shape), 1,
      fmt::format("a scale or zero point of the shape {} must be one number", to_string(shape)));
  return call.scalar(position);
}

ValueId lined_up(Call& call, size_t position, const Indices& shape, size_t inner_axes) {
  Builder& builder = call.builder();
  ValueId parameter = call.input(position);
  const Indices& own = builder.shape(parameter);
  if (product(own) == 1) return ops::full(builder, {}, call.scalar(position));
  if (own.size() == 1) {
    parameter = ops::reshape(builder, parameter, ops::joined(own, Indices(inner_axes, 1)));
  }
  try {
    ops::require_broadcast(builder, builder.shape(parameter), shape);
  } catch (const Error&) {
    call.fail("a scale or zero point of the shape {} does not fit a tensor of the shape {}",
              to_string(own), to_string(shape));
  }
  return parameter;
}

ValueId centred(Call& call, size_t position, size_t zero_point, size_t inner_axes) {
  Builder& builder = call.builder();
  const ValueId x = call.integer_input(position);
  if (!call.has_input(zero_point)) return ops::cast(builder, x, DType::I32);
  const ValueId zero = lined_up(call, zero_point, builder.shape(x), inner_axes);
  return ops::elementwise(builder, x, zero, [](const Scalar& a, const Scalar& b) {
    return cast(DType::I32, a) - cast(DType::I32, b);
  });
}

void add_quantization_operators(OperatorTable& table) {
  table.add("com.microsoft.QuantizeLinear", import_quantize);
  table.add("com.microsoft.DequantizeLinear", import_dequantize);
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
