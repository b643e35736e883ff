#include <numeric>

#include "onnx/operators/quantization.h"
#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/mixture.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "ops/reduction.h"

// Mixtures of experts, as ONNX Runtime computes them on a CPU.
namespace insitu::onnx {
namespace {

/// One of an expert's two products, for all experts.
struct Projection {
  ValueId weights;  ///< [experts, columns, depth].
  std::optional<ValueId> bias;
  int64_t data_block = 0;  ///< If positive, the weights can multiply bytes in blocks of this many.
  bool may_round = false;  ///< Whether one byte may stand for each number of the data.
};

ValueId project(Builder& builder, ValueId rows, const Projection& projection, const Index& expert) {
  const int64_t block = projection.data_block;
  if (projection.may_round) rows = ops::rounded_to_bytes(builder, rows, block);
  if (projection.may_round || block == 0 || builder.shape(rows)[0] != 1)
    return ops::expert_product(builder, rows, projection.weights, expert, projection.bias);
  // For a single row, converting each weight to a float costs more than multiplying it by the few
  // bytes that hold a float's precision.
  const ValueId parts = ops::expert_product(builder, ops::split_into_bytes(builder, rows, block),
                                            projection.weights, expert);
  const Indices& shape = builder.shape(parts);
  return builder.compute({1, shape[1]}, [&](const Indices& i) {
    Scalar sum = builder.at(parts, {0, i[1]});
    for (int64_t part = 1; shape[0] != part; ++part) sum = sum + builder.at(parts, {part, i[1]});
    if (!projection.bias) return sum;
    return sum + cast(DType::F32, ops::broadcast_at(builder, *projection.bias, {expert, i[1]}));
  });
}

/// With SwiGLU, each gate is followed by the value that it gates.
ValueId activate_hidden(Call& call, ValueId hidden) {
  Builder& builder = call.builder();
  const std::string_view activation =
      call.choice("activation_type", {"relu", "gelu", "silu", "identity", "swiglu"});
  const Scalar alpha = number(DType::F32, call.real("activation_alpha", 1));
  const Scalar beta = number(DType::F32, call.real("activation_beta", 0));
  const Scalar limit =
      call.has("swiglu_limit") ? number(DType::F32, call.real("swiglu_limit")) : Scalar();
  const int64_t fusion = call.integer("swiglu_fusion", 0);
  call.require_default("swiglu_limit_after_activation", 0);
  if (activation == "identity") return hidden;
  if (activation != "swiglu") {
    return ops::elementwise(builder, hidden,
                            activation == "relu"   ? ops::relu
                            : activation == "gelu" ? ops::gelu_tanh
                                                   : ops::silu);
  }
  if (fusion != 1) call.fail(ErrorCode::Unsupported, "swiglu needs a swiglu_fusion of 1");
  const Indices& shape = builder.shape(hidden);
  builder.require_equal(mod(shape[1], 2), 0, "each gate needs a value");
  return builder.compute({shape[0], floor_div(shape[1], 2)}, [&](const Indices& i) {
    Scalar gate = builder.at(hidden, {i[0], 2 * i[1]});
    Scalar value = builder.at(hidden, {i[0], 2 * i[1] + 1});
    if (limit) {
      gate = min(gate, limit);
      value = ops::clip(value, -limit, limit);
    }
    return gate * ops::sigmoid(alpha * gate) * (value + beta);
  });
}

/// Of experts with equal scores, the later one is chosen.
ops::Routing route_to_last(Call& call, bool normalize) {
  Builder& builder = call.builder();
  call.require_default("use_sparse_mixer", 0);
  const ValueId logits = call.float_input(1, 2);
  ops::Routing routing =
      ops::route(builder, ops::flip(builder, logits, {1}), call.positive("k", 1), normalize);
  routing.experts = ops::elementwise(builder, routing.experts, [&](const Scalar& place) {
    return index_value(builder.shape(logits)[1] - 1) - place;
  });
  return routing;
}

ValueId run_mixture(Call& call, const ops::Routing& routing, const Projection& up,
                    const Projection& down) {
  Builder& builder = call.builder();
  const ValueId x = call.float_input(0);
  if (builder.rank(x) != 2) ops::require_rank(builder, x, 3, "the input");
  Index experts = builder.shape(call.input(1))[1];
  for (const ValueId weights : {up.weights, down.weights})
    experts = ops::same_size(builder, experts, builder.shape(weights)[0], "the counts of experts");
  const Indices& shape = builder.shape(x);
  const ValueId rows =
      ops::reshape(builder, x, {product(ops::removed(shape, shape.size() - 1)), shape.back()});
  const ValueId mixed = ops::mixture(
      builder, rows, routing, fixed_size(call, experts, "the count of experts"),
      [&](const Index& expert, ValueId own) {
        return project(builder, activate_hidden(call, project(builder, own, up, expert)), down,
                       expert);
      });
  return ops::reshape(builder, mixed, shape);
}

ValueId import_mixture(Call& call) {
  const ops::Routing routing = route_to_last(call, call.flag("normalize_routing_weights"));
  return run_mixture(call, routing, {call.float_input(2, 3), call.optional_input(3)},
                     {call.float_input(4, 3), call.optional_input(5)});
}

/// The weights at `position`, which their scales and their bias follow.
Projection quantized_projection(Call& call, size_t position, size_t zeros_position,
                                const char* own_bits) {
  Builder& builder = call.builder();
  const int64_t bits = call.positive(own_bits, call.positive("expert_weight_bits", 4));
  if (bits == 1 || 8 % bits != 0)
    call.fail(ErrorCode::Unsupported, "weights of {} bits are not supported", bits);
  const ValueId packed = call.input(position, 3);
  if (builder.dtype(packed) != DType::U8) call.fail("its packed weights must be uint8");
  const Indices shape =
      ops::replaced(builder.shape(packed), 2, builder.shape(packed)[2] * (8 / bits));
  const int64_t depth = fixed_size(call, shape[2], "the depth of the weights");
  const ValueId scales = call.float_input(position + 1);
  const bool has_blocks = builder.rank(scales) == 3;
  Indices groups = {shape[0], shape[1]};
  int64_t block = call.integer("block_size", 0);
  if (has_blocks) {
    if (block <= 0)
      block = depth / std::max<int64_t>(
                          fixed_size(call, builder.shape(scales)[2], "the count of blocks"), 1);
    if (block <= 0 || depth % block != 0)
      call.fail("blocks of {} do not divide a depth of {}", block, depth);
    groups.emplace_back(depth / block);
  }
  const auto require_shape = [&](ValueId x, const Indices& expected) {
    ops::require_rank(builder, x, expected.size(), "a scale or a zero point");
    for (size_t d = 0; d < expected.size(); ++d) {
      ops::same_size(builder, builder.shape(x)[d], expected[d],
                     "the weights and their scales or zero points");
    }
  };
  require_shape(scales, groups);
  const std::optional<ValueId> zeros = call.optional_input(zeros_position);
  if (zeros) {
    if (builder.dtype(*zeros) != DType::U8) call.fail("its zero points must be uint8");
    require_shape(*zeros,
                  ops::replaced(groups, groups.size() - 1, ceil_div(groups.back(), 8 / bits)));
  }
  const ValueId weights = builder.compute(shape, [&](const Indices& i) {
    const Indices group =
        has_blocks ? ops::replaced(i, 2, floor_div(i[2], block)) : ops::removed(i, 2);
    const Scalar zero =
        zeros ? unpacked(builder, *zeros, group, bits) : integer(DType::I32, 1 << (bits - 1));
    return (cast(DType::F32, unpacked(builder, packed, i, bits)) - cast(DType::F32, zero)) *
           cast(DType::F32, builder.at(scales, group));
  });
  const std::optional<ValueId> bias = call.optional_input(position + 2);
  if (bias) ops::require_broadcast(builder, builder.shape(*bias), {shape[0], shape[1]});
  const int64_t data_block = std::gcd(has_blocks ? block : depth, kDataBlock);
  const bool may_round = call.integer("accuracy_level", 0) == kLevelOfBytes && has_blocks;
  const bool is_worth_splitting = bits <= 4 && data_block == kDataBlock;
  return {weights, bias, may_round || is_worth_splitting ? data_block : 0, may_round};
}

ValueId import_quantized_mixture(Call& call) {
  Builder& builder = call.builder();
  call.choice("quant_type", {"int"});
  if (call.integer("weights_prepacked", -1) > 0)
    call.fail(ErrorCode::Unsupported, "weights that are packed for a GPU are not supported");
  call.ignore("fc3_expert_weight_bits");
  // The attribute concerns only shares that are given apart. Those of the router always add to 1.
  const bool normalizes = call.flag("normalize_routing_weights");
  ops::Routing routing = route_to_last(call, true);
  if (call.has_input(14)) {
    const ValueId given = ops::cast(builder, call.float_input(14, 2), DType::F32);
    routing.shares = ops::gather_elements(builder, given, routing.experts, 1);
    if (normalizes) {
      const ValueId totals = ops::reduce(builder, ScalarOp::Add, routing.shares, {{1}, true});
      routing.shares = ops::elementwise(
          builder, routing.shares, totals, [](const Scalar& share, const Scalar& total) {
            return select(equal(total, ops::like(total, 0)), total, share / total);
          });
    }
  }
  const Projection up = quantized_projection(call, 2, 11, "fc1_expert_weight_bits");
  return run_mixture(call, routing, up,
                     quantized_projection(call, 5, 12, "fc2_expert_weight_bits"));
}

}  // namespace

void add_microsoft_mixture_operators(OperatorTable& table) {
  table.add("com.microsoft.MoE", import_mixture).limits =
      "No third matrix and no sparse mixer. SwiGLU must be interleaved.";
  table.add("com.microsoft.QMoE", import_quantized_mixture).limits =
      "As `MoE`, with integers of 2, 4 or 8 bits. An `accuracy_level` of 4 quantises the data. "
      "Without `router_weights` the shares are always normalised, as on ONNX Runtime's CPU.";
}

}  // namespace insitu::onnx
