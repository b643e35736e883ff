#include <numeric>

#include "onnx/narrow.h"
#include "onnx/operators/cast.h"
#include "onnx/operators/quantization.h"
#include "onnx/operators/window.h"
#include "onnx/table.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/linear_algebra.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "ops/shape.h"

// The operators that ONNX Runtime's quantisers write, and that its optimisers make of those.
namespace insitu::onnx {
namespace {

ValueId with_column_bias(Call& call, ValueId x, size_t position) {
  if (!call.has_input(position)) return x;
  Builder& builder = call.builder();
  ops::require_broadcast(builder, builder.shape(call.input(position)), builder.shape(x));
  return ops::binary(builder, ScalarOp::Add, x, call.input(position));
}

/// `x` with zeros after its last dimension, up to `depth`.
ValueId with_depth(Builder& builder, ValueId x, const Index& depth) {
  const Indices& shape = builder.shape(x);
  if (shape.back() == depth) return x;
  return builder.compute(ops::replaced(shape, shape.size() - 1, depth), [&](const Indices& i) {
    return guard(in_range(i.back(), 0, shape.back()), builder.at(x, i),
                 integer(builder.dtype(x), 0));
  });
}

ValueId import_matmul_n_bits(Call& call) {
  Builder& builder = call.builder();
  const ValueId a = call.float_input(0);
  const int64_t depth = call.positive("K");
  const int64_t columns = call.positive("N");
  const int64_t block = call.positive("block_size");
  const int64_t bits = call.positive("bits", 4);
  if (8 % bits != 0 || block % 8 != 0)
    call.fail(ErrorCode::Unsupported, "{} bits in blocks of {} are not supported", bits, block);
  const bool allows_bytes = call.integer("accuracy_level", 0) == kLevelOfBytes;
  call.require_default("weight_prepacked", 0);
  const Index blocks = ceil_div(depth, block);
  ops::require_min_rank(builder, a, 1, "the data");
  ops::same_size(builder, builder.shape(a).back(), depth, "the data's last dimension and K");
  const auto rows = [&](ValueId x, const Index& width, const char* what) {
    builder.require_equal(
        product(builder.shape(x)), columns * width,
        fmt::format("{} of the shape {} do not fit {} columns of {} in blocks of {}", what,
                    to_string(builder.shape(x)), columns, depth, block));
    return ops::reshape(builder, x, {columns, width});
  };
  if (builder.dtype(call.input(1)) != DType::U8) call.fail("its packed weights must be uint8");
  const ValueId packed = rows(call.input(1), blocks * (block * bits / 8), "packed weights");
  const ValueId scales = rows(call.float_input(2), blocks, "scales");
  std::optional<ValueId> zeros = call.optional_input(3);
  const bool packed_zeros = zeros && !is_float(builder.dtype(*zeros));
  if (zeros)
    zeros = rows(*zeros, packed_zeros ? ceil_div(blocks * bits, 8) : blocks, "zero points");
  const auto dequantize = [&](const Indices& i, const Index& number) {
    const Indices group = {i[1], number};
    Scalar zero = integer(DType::I32, 1 << (bits - 1));
    if (zeros) {
      zero = packed_zeros ? unpacked(builder, *zeros, group, bits) : builder.at(*zeros, group);
    }
    const Scalar steps =
        cast(DType::F32, unpacked(builder, packed, {i[1], i[0]}, bits)) - cast(DType::F32, zero);
    return steps * cast(DType::F32, builder.at(scales, group));
  };
  // `g_idx` gives each row the number of its block, and then the rows of a block lie anywhere.
  const bool is_reordered = call.has_input(4);
  const Index length = is_reordered ? depth : blocks * block;
  if (is_reordered) {
    builder.require_at_most(depth, builder.shape(call.input(4, 1))[0],
                            "g_idx needs an entry for each row of the weights");
  }
  const ValueId weight = builder.compute({length, columns}, [&](const Indices& i) {
    if (!is_reordered) return dequantize(i, floor_div(i[0], block));
    return lookup(builder.at(call.integer_input(4), {i[0]}), blocks,
                  [&](const Index& number) { return dequantize(i, number); });
  });
  ValueId data = with_depth(builder, a, length);
  if (allows_bytes && !is_reordered)
    data = ops::rounded_to_bytes(builder, data, std::gcd(block, kDataBlock));
  const ValueId sums = ops::matmul(builder, data, weight, {.dtype = DType::F32});
  return with_column_bias(call, ops::cast(builder, sums, builder.dtype(a)), 5);
}

/// The table is of a 4-bit type, or of bytes that pack `bits` along its last axis. Its zero points
/// are stored in the same way.
ValueId import_gather_blocks(Call& call) {
  Builder& builder = call.builder();
  const ValueId table = decoded_input(call, 0);
  const ValueId ids = call.integer_input(1);
  const int64_t bits = call.positive("bits", 4);
  const bool packed = call.narrow_type(0) == nullptr;
  if (packed && (builder.dtype(table) != DType::U8 || 8 % bits != 0)) {
    call.fail(ErrorCode::Unsupported, "{} bits in a table of {} are not supported", bits,
              to_string(builder.dtype(table)));
  }
  const int64_t per_entry = packed ? 8 / bits : 1;
  Indices shape = builder.shape(table);
  const size_t gathered = ops::resolve_axis(builder, call.integer("gather_axis", 0), shape.size());
  const size_t blocked = ops::resolve_axis(builder, call.integer("quantize_axis", 1), shape.size());
  const int64_t block = call.positive("block_size", 128);
  shape.back() = shape.back() * per_entry;
  const auto parameter = [&](size_t position, int64_t packing) {
    Indices expected = ops::replaced(shape, blocked, ceil_div(shape[blocked], block));
    expected.back() = ceil_div(expected.back(), packing);
    const Indices& given = builder.shape(call.input(position, shape.size()));
    for (size_t d = 0; d < shape.size(); ++d) {
      ops::same_size(builder, given[d], expected[d], "the table and its scales or zero points");
    }
    return decoded_input(call, position);
  };
  const ValueId scales = parameter(2, 1);
  ops::require_float(builder, scales);
  const auto zeros = call.has_input(3) ? std::optional(parameter(3, per_entry)) : std::nullopt;
  const auto entry = [&](ValueId x, const Indices& i) {
    return cast(DType::F32, packed ? unpacked(builder, x, i, bits) : builder.at(x, i));
  };
  const auto dequantize = [&](const Indices& i) {
    const Indices group = ops::replaced(i, blocked, floor_div(i[blocked], block));
    const Scalar zero =
        zeros ? entry(*zeros, group) : integer(DType::F32, packed ? 1 << (bits - 1) : 0);
    return cast(builder.dtype(scales),
                (entry(table, i) - zero) * cast(DType::F32, builder.at(scales, group)));
  };
  const size_t after_ids = gathered + builder.rank(ids);
  const Indices result =
      ops::joined(ops::joined(ops::sublist(shape, 0, gathered), builder.shape(ids)),
                  ops::sublist(shape, gathered + 1, shape.size()));
  return builder.compute(result, [&](const Indices& i) {
    const Indices rest =
        ops::joined(ops::sublist(i, 0, gathered), ops::sublist(i, after_ids, i.size()));
    return ops::look_up_all(
        {builder.at(ids, ops::sublist(i, gathered, after_ids))}, {shape[gathered]},
        [&](const Indices& row) { return dequantize(ops::inserted(rest, gathered, row[0])); });
  });
}

/// `factor` times the int32 `sums` times the scales at two positions, in float32.
ValueId scaled_sums(Call& call, ValueId sums, size_t a_scale, size_t b_scale, double factor = 1) {
  const Indices& shape = call.builder().shape(sums);
  const ValueIds operands = {sums, lined_up(call, a_scale, shape, 0),
                             lined_up(call, b_scale, shape, 0)};
  return ops::elementwise(call.builder(), operands, [&](const ops::Scalars& s) {
    const auto real = [&](size_t i) { return cast(DType::F32, s[i]); };
    return real(0) * (number(DType::F32, factor) * real(1) * real(2));
  });
}

ValueId import_integer_to_float(Call& call) {
  Builder& builder = call.builder();
  const ValueId a = centred(call, 0, 4, 1);
  const ValueId sums = ops::matmul(builder, a, centred(call, 1, 5, 0));
  const DType dtype = builder.dtype(call.float_input(2));
  return with_column_bias(call, ops::cast(builder, scaled_sums(call, sums, 2, 3), dtype), 6);
}

ValueId import_dynamic_matmul(Call& call) {
  const Items a = call.delegate_all("DynamicQuantizeLinear", {call.item(0)});
  return call.apply("com.microsoft.MatMulIntegerToFloat",
                    {a[0], call.item(1), a[1], call.item(2), a[2], call.item(3), call.item(4)});
}

/// The float32 values of the input at `position`, which its scale and its zero point follow.
ValueId dequantized(Call& call, size_t position) {
  const Scalar scale = cast(DType::F32, per_tensor(call, position + 1));
  const Scalar zero = call.has_input(position + 2)
                          ? cast(DType::I32, per_tensor(call, position + 2))
                          : integer(DType::I32, 0);
  return ops::elementwise(call.builder(), call.integer_input(position), [&](const Scalar& x) {
    return cast(DType::F32, cast(DType::I32, x) - zero) * scale;
  });
}

/// Quantises by the scale at `position` and the zero point after it. Without a zero point, the
/// result has the type of the input `like`.
ValueId requantized(Call& call, ValueId real, size_t position, size_t like = 0) {
  Builder& builder = call.builder();
  const Scalar scale = cast(DType::F32, per_tensor(call, position));
  const Scalar zero = call.has_input(position + 1) ? per_tensor(call, position + 1)
                                                   : integer(builder.dtype(call.input(like)), 0);
  if (!is_integer(zero.dtype())) call.fail("the zero point of its result must be an integer");
  return ops::elementwise(builder, real,
                          [&](const Scalar& x) { return quantized(x / scale, zero); });
}

ValueId import_quantized_gemm(Call& call) {
  const ops::Product options{call.flag("transA"), call.flag("transB")};
  call.input(0, 2);
  call.input(3, 2);
  per_tensor(call, 1);
  if (call.has_input(2)) per_tensor(call, 2);
  const ValueId a = centred(call, 0, 2, 0);
  const ValueId b = centred(call, 3, 5, options.transpose_b ? 1 : 0);
  const ValueId sums = with_column_bias(call, ops::matmul(call.builder(), a, b, options), 6);
  const ValueId real = scaled_sums(call, sums, 1, 4, call.real("alpha", 1));
  return call.has_input(7) ? requantized(call, real, 7) : real;
}

template <ScalarOp op>
ValueId import_quantized_binary(Call& call) {
  const ValueId a = dequantized(call, 0);
  return requantized(call, ops::binary(call.builder(), op, a, dequantized(call, 3)), 6);
}

/// The operator `name` of one input, with this node's attributes, between its two quantisations.
ValueId quantized_unary(Call& call, const char* name) {
  return requantized(call, call.delegate(name, {dequantized(call, 0)}), 3);
}

/// `layer` of `x`, which is given it with channels first even if `x` has them last.
ValueId in_layout(Builder& builder, ValueId x, bool channels_last,
                  const std::function<ValueId(ValueId)>& layer) {
  if (!channels_last) return layer(x);
  ops::require_min_rank(builder, x, 3, "the input");
  ops::Axes to_first = ops::axes_from(0, builder.rank(x) - 1);
  to_first.insert(to_first.begin() + 1, -1);
  ops::Axes to_last = ops::axes_from(2, builder.rank(x));
  to_last.insert(to_last.begin(), 0);
  to_last.push_back(1);
  return ops::permute(builder, layer(ops::permute(builder, x, to_first)), to_last);
}

ValueId quantized_pool(Call& call, const std::function<ValueId(ValueId)>& pool) {
  return requantized(
      call, in_layout(call.builder(), dequantized(call, 0), call.flag("channels_last"), pool), 3);
}

/// Where padding counts, so does the part of a window that overhangs it, unlike in AveragePool.
ValueId import_quantized_average(Call& call) {
  return quantized_pool(call, [&](ValueId x) {
    Builder& builder = call.builder();
    const ops::Pool pool = pool_options(call, x);
    if (!call.flag("count_include_pad")) return ops::average_pool(builder, x, pool, false);
    const Scalar count = cast(DType::F32, index_value(product(pool.kernel)));
    return ops::elementwise(builder, ops::sum_pool(builder, x, pool),
                            [&](const Scalar& sum) { return sum / count; });
  });
}

ValueId import_quantized_global_average(Call& call) {
  return quantized_pool(call, [&](ValueId x) { return call.delegate("GlobalAveragePool", {x}); });
}

ValueId import_quantized_conv(Call& call) {
  return in_layout(call.builder(), call.input(0), call.flag("channels_last"), [&](ValueId x) {
    Items inputs = {x};
    for (size_t i = 1; i <= 8; ++i) inputs.push_back(call.item(i));
    return call.delegate("QLinearConv", inputs);
  });
}

ValueId import_nhwc_max_pool(Call& call) {
  return in_layout(call.builder(), call.input(0), true,
                   [&](ValueId x) { return call.delegate("MaxPool", {x}); });
}

ValueId import_quantized_concat(Call& call) {
  Items parts;
  for (size_t i = 2; i < call.input_count(); i += 3) parts.emplace_back(dequantized(call, i));
  return requantized(call, call.delegate("Concat", parts), 0, 2);
}

ValueId import_quantized_where(Call& call) {
  const ValueId real =
      call.apply("Where", {call.item(0), dequantized(call, 1), dequantized(call, 4)});
  return requantized(call, real, 7, 1);
}

ValueId import_quantized_softmax(Call& call) {
  const Attributes attributes = {{"axis", call.integer("axis", -1)}};
  const ValueId real =
      call.apply("Softmax", {dequantized(call, 0)}, attributes, call.integer("opset"));
  return requantized(call, real, 3);
}

/// The float32 weights [directions, gates, depth] of a quantised input [directions, depth, gates].
/// Its scale, and the zero point after that, have an entry for each direction or for each gate too.
ValueId lstm_weights(Call& call, size_t position, size_t scale) {
  Builder& builder = call.builder();
  const Indices& shape = builder.shape(call.input(position, 3));
  const auto parameter = [&](size_t at) {
    const bool per_gate = builder.rank(call.input(at)) == 2;
    return ops::expand_dims(builder, lined_up(call, at, {shape[0], shape[2]}, per_gate ? 0 : 1),
                            {-1});
  };
  const ValueIds operands = {ops::permute(builder, call.integer_input(position), {0, 2, 1}),
                             parameter(scale), parameter(scale + 1)};
  return ops::elementwise(builder, operands, [](const ops::Scalars& s) {
    return (cast(DType::F32, s[0]) - cast(DType::F32, s[2])) * cast(DType::F32, s[1]);
  });
}

Items import_dynamic_lstm(Call& call) {
  Items inputs = {call.item(0), lstm_weights(call, 1, 8), lstm_weights(call, 2, 10)};
  for (size_t i = 3; i < 8; ++i) inputs.push_back(call.item(i));
  return call.delegate_all("LSTM", inputs);
}

}  // namespace

void add_microsoft_quantized_operators(OperatorTable& table) {
  table.add("com.microsoft.MatMulNBits", import_matmul_n_bits).limits =
      "An `accuracy_level` of 4 quantises the data, and the others multiply in float32. With "
      "`g_idx`, the weights are expanded to float32.";
  table.add("com.microsoft.GatherBlockQuantized", import_gather_blocks);
  table.add("com.microsoft.MatMulIntegerToFloat", import_integer_to_float);
  table.add("com.microsoft.DynamicQuantizeMatMul", import_dynamic_matmul);
  table.add("com.microsoft.DynamicQuantizeLSTM", import_dynamic_lstm).limits =
      "The input and the state are not quantised.";
  table.add("com.microsoft.QGemm", import_quantized_gemm);
  table.add("com.microsoft.QLinearAdd", import_quantized_binary<ScalarOp::Add>);
  table.add("com.microsoft.QLinearMul", import_quantized_binary<ScalarOp::Mul>);
  table.add("com.microsoft.QLinearSigmoid",
            [](Call& call) { return quantized_unary(call, "Sigmoid"); });
  table.add("com.microsoft.QLinearLeakyRelu",
            [](Call& call) { return quantized_unary(call, "LeakyRelu"); });
  table.add("com.microsoft.QLinearAveragePool", import_quantized_average);
  table.add("com.microsoft.QLinearGlobalAveragePool", import_quantized_global_average);
  table.add("com.microsoft.QLinearSoftmax", import_quantized_softmax);
  table.add("com.microsoft.QLinearConcat", import_quantized_concat);
  table.add("com.microsoft.QLinearWhere", import_quantized_where);
  table.add("com.microsoft.QLinearConv", import_quantized_conv);
  table.add("com.microsoft.NhwcMaxPool", import_nhwc_max_pool);
}

}  // namespace insitu::onnx
