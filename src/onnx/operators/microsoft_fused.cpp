#include "onnx/operators/quantization.h"
#include "onnx/table.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/indexing.h"
#include "ops/linear_algebra.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "ops/shape.h"

// The operators into which ONNX Runtime's optimisers fuse several of ONNX's own.
namespace insitu::onnx {
namespace {

ValueId plus_optional(Call& call, ValueId x, size_t position) {
  if (!call.has_input(position)) return x;
  return ops::binary(call.builder(), ScalarOp::Add, x, call.input(position));
}

template <Scalar (*formula)(const Scalar&)>
ValueId import_biased(Call& call) {
  return ops::elementwise(call.builder(), plus_optional(call, call.float_input(0), 1), formula);
}

ValueId import_quick_gelu(Call& call) {
  const Attributes attributes = {{"alpha", static_cast<float>(call.real("alpha", 1.702))}};
  return call.apply("Swish", {call.input(0)}, attributes);
}

template <bool centres>
Items import_skip_norm(Call& call) {
  Builder& builder = call.builder();
  const ValueId skipped = ops::binary(builder, ScalarOp::Add, call.float_input(0), call.input(1));
  const ValueId sum = plus_optional(call, skipped, centres ? 4 : 3);
  if (call.wants_output(1) || call.wants_output(2))
    call.fail(ErrorCode::Unsupported, "its statistics are not supported");
  const ops::Norm norm{call.input(2), centres ? call.optional_input(3) : std::nullopt,
                       call.real("epsilon", 1e-12)};
  return {centres ? ops::layer_norm(builder, sum, {-1}, norm).result
                  : ops::rms_norm(builder, sum, {-1}, norm),
          Item(), Item(), sum};
}

/// For each entry of the batch, how many tokens the mask at `position` keeps; 0 with no mask.
ValueId token_counts(Call& call, size_t position, const Index& batch) {
  Builder& builder = call.builder();
  if (!call.has_input(position)) return ops::full(builder, {batch}, integer(DType::I32, 0));
  const ValueId kept = ops::elementwise(builder, call.input(position, 2), [](const Scalar& x) {
    return cast(DType::I32, equal(x, ops::like(x, 1)));
  });
  return ops::reduce(builder, ScalarOp::Add, kept, {{1}});
}

/// The quantised form has a scale and a zero point for each of inputs 2 to 6, and no position ids.
template <bool quantized>
Items import_embed_norm(Call& call) {
  Builder& builder = call.builder();
  const Indices& tokens = builder.shape(call.input(0, 2));
  // Rows are picked first, so that a table stays as narrow as the file has it.
  const auto real = [&](ValueId part, size_t position) {
    if (!quantized) return part;
    per_tensor(call, position + 6);
    return call.apply("DequantizeLinear",
                      {part, call.item(position + 6), call.item(position + 11)});
  };
  const auto rows = [&](size_t table, size_t ids) {
    ops::require_broadcast(builder, builder.shape(call.input(ids, 2)), tokens);
    return real(ops::take(builder, call.input(table, 2), call.integer_input(ids), 0), table);
  };
  const auto leading_rows = [&](size_t table) {
    const Indices& shape = builder.shape(call.input(table, 2));
    builder.require_at_most(tokens[1], shape[0], "each token needs an embedding of its position");
    return real(ops::crop(builder, call.input(table), {{0, tokens[1]}, {0, shape[1]}}), table);
  };
  const ValueId places = !quantized && call.has_input(8) ? rows(3, 8) : leading_rows(3);
  ValueId sum = ops::binary(builder, ScalarOp::Add, rows(2, 0), places);
  if (call.has_input(1) || call.has_input(4)) {
    sum = ops::binary(builder, ScalarOp::Add, sum, rows(4, 1));
  }
  ops::require_float(builder, sum);
  call.ignore("mask_index_type");
  const ops::Norm norm{real(call.input(5), 5), real(call.input(6), 6), call.real("epsilon", 1e-12)};
  return {ops::layer_norm(builder, sum, {-1}, norm).result, token_counts(call, 7, tokens[0]), sum};
}

ValueId import_fused_conv(Call& call) {
  Builder& builder = call.builder();
  const ValueId plain = call.delegate("Conv", {call.item(0), call.item(1), call.item(2)});
  if (call.has_input(3)) {
    ops::require_broadcast(builder, builder.shape(call.input(3)), builder.shape(plain));
  }
  const ValueId sum = plus_optional(call, plain, 3);
  const std::string activation(call.choice(
      "activation",
      {"Identity", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Clip", "HardSigmoid", "HardSwish"}));
  const std::vector<float> given = call.reals("activation_params");
  const auto parameter = [&](size_t position) {
    if (position >= given.size()) call.fail("activation_params is too short for {}", activation);
    return given[position];
  };
  if (activation == "Clip") {
    return ops::elementwise(builder, sum, [&](const Scalar& x) {
      return ops::clip(x, ops::like(x, parameter(0)), ops::like(x, parameter(1)));
    });
  }
  Attributes attributes;
  if (activation == "LeakyRelu" || activation == "HardSigmoid") attributes["alpha"] = parameter(0);
  if (activation == "HardSigmoid") attributes["beta"] = parameter(1);
  return call.apply(activation, {sum}, attributes);
}

ValueId import_fused_gemm(Call& call) {
  const ValueId plain = call.delegate("Gemm", {call.item(0), call.item(1), call.item(2)});
  const std::string activation(call.choice(
      "activation", {"Identity", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Elu",
                     "Celu", "Selu", "Softplus", "Softsign", "ThresholdedRelu"}));
  Attributes attributes;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    const std::string own = "activation_" + name;
    if (call.has(own)) attributes[name] = static_cast<float>(call.real(own));
  }
  return call.apply(activation, {plain}, attributes);
}

/// If the attribute `flag` is set, the operand's first dimension moves to just before its last.
ValueId batched_operand(Call& call, size_t position, const char* flag) {
  const ValueId x = call.float_input(position);
  if (!call.flag(flag)) return x;
  ops::require_min_rank(call.builder(), x, 3, "an operand whose batch is transposed");
  ops::Axes order = ops::axes_from(1, call.builder().rank(x));
  order.insert(order.end() - 1, 0);
  return ops::permute(call.builder(), x, order);
}

ValueId import_fused_matmul(Call& call) {
  Builder& builder = call.builder();
  const ValueId a = batched_operand(call, 0, "transBatchA");
  const ValueId b = batched_operand(call, 1, "transBatchB");
  const double alpha = call.real("alpha", 1);
  // A vector is its own transpose.
  const ValueId plain = ops::matmul(
      builder, a, b,
      {call.flag("transA") && builder.rank(a) > 1, call.flag("transB") && builder.rank(b) > 1});
  return ops::elementwise(builder, plain, [&](const Scalar& x) {
    const Scalar wide = ops::widen(x);
    return cast(x.dtype(), wide * ops::like(wide, alpha));
  });
}

}  // namespace

void add_microsoft_fused_operators(OperatorTable& table) {
  table.add("com.microsoft.Gelu", import_biased<ops::gelu>);
  table.add("com.microsoft.BiasGelu", import_biased<ops::gelu>);
  table.add("com.microsoft.FastGelu", import_biased<ops::gelu_tanh>);
  table.add("com.microsoft.QuickGelu", import_quick_gelu);
  const char* const no_statistics = "Does not give its statistics.";
  table.add("com.microsoft.SkipLayerNormalization", import_skip_norm<true>).limits = no_statistics;
  table.add("com.microsoft.SkipSimplifiedLayerNormalization", import_skip_norm<false>).limits =
      no_statistics;
  table.add("com.microsoft.EmbedLayerNormalization", import_embed_norm<false>);
  table.add("com.microsoft.QEmbedLayerNormalization", import_embed_norm<true>);
  table.add("com.microsoft.FusedConv", import_fused_conv);
  table.add("com.microsoft.FusedGemm", import_fused_gemm);
  table.add("com.microsoft.FusedMatMul", import_fused_matmul);
  table.add("com.microsoft.TransposeMatMul", import_fused_matmul);
}

}  // namespace insitu::onnx
