#include "ops/linear_attention.h"

#include "onnx/operators/heads.h"
#include "onnx/table.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/reduction.h"

// The recurrent layers of hybrid decoders, such as Qwen 3.5, and the gates around them.
namespace insitu::onnx {
namespace {

ValueId float32_input(Call& call, size_t position) {
  return ops::cast(call.builder(), call.float_input(position), DType::F32);
}

struct UpdateRule {
  bool decays;
  bool corrects;
};

UpdateRule update_rule(Call& call) {
  const std::string_view rule =
      call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  call.ignore("chunk_size");
  return {rule.starts_with("gated"), rule.ends_with("delta")};
}

std::optional<double> stated_scale(Call& call) {
  const double scale = call.real("scale", 0);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

Items import_linear_attention(Call& call) {
  Builder& builder = call.builder();
  const auto by_heads = [&](size_t position, const Index& count) {
    return split_heads(builder, float32_input(call, position), count);
  };
  const auto width = [&](size_t position) { return builder.shape(call.input(position, 3))[2]; };
  const int64_t heads = call.positive("kv_num_heads");
  const ValueId query = by_heads(0, call.positive("q_num_heads"));
  // The key may have fewer heads than the value.
  const Index key_heads =
      width(1).is_constant() ? floor_div(width(1), builder.shape(query)[3]) : heads;
  builder.require_at_most(1, key_heads, "the key must be as deep as the query");
  ops::LinearAttention in{query, by_heads(1, key_heads), by_heads(2, heads)};
  if (call.has_input(3)) in.state = float32_input(call, 3);
  const UpdateRule rule = update_rule(call);
  if (rule.decays) in.decay = by_heads(4, heads);
  if (rule.corrects) in.rate = by_heads(5, width(5) == 1 ? 1 : heads);
  in.scale = stated_scale(call);
  const ops::Recalled recalled = ops::linear_attention(builder, in);
  return {ops::cast(builder, merge_heads(builder, recalled.result), builder.dtype(call.input(0))),
          ops::cast(builder, recalled.state, builder.dtype(call.input(in.state ? 3 : 0)))};
}

Items import_contributed_linear_attention(Call& call) {
  call.require_default("state_window", 0);
  // A gate that the rule has no use for is allowed.
  for (const size_t position : {4, 5}) call.item(position);
  return import_linear_attention(call);
}

Items import_linear_attention_gate(Call& call) {
  Builder& builder = call.builder();
  const ValueIds operands = {call.float_input(0, 3), call.float_input(1, 1),
                             call.float_input(2, 1)};
  const ValueId decay = ops::elementwise(builder, operands, [](const ops::Scalars& s) {
    const auto real = [&](size_t i) { return cast(DType::F32, s[i]); };
    return cast(s[0].dtype(), real(2) * ops::softplus(real(0) + real(1)));
  });
  if (!call.has_input(3) && !call.wants_output(1)) return {decay};
  return {decay, ops::elementwise(builder, call.float_input(3), ops::sigmoid)};
}

ValueId import_gated_norm(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = float32_input(call, 0);
  ops::require_min_rank(builder, x, 1, "the input");
  const Indices& shape = builder.shape(x);
  const Index& depth = builder.shape(call.float_input(1, 1))[0];
  builder.require_equal(mod(shape.back(), depth), 0, "the last dimension must hold whole heads");
  const Indices by_heads =
      ops::joined(ops::removed(shape, shape.size() - 1), {floor_div(shape.back(), depth), depth});
  const ValueId normal =
      ops::rms_norm(builder, ops::reshape(builder, x, by_heads), {-1},
                    {.scale = call.input(1), .epsilon = call.real("epsilon", 1e-5)});
  const bool is_sigmoid = call.choice("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  ops::require_broadcast(builder, builder.shape(call.input(2)), shape);
  return ops::elementwise(builder, ops::reshape(builder, normal, shape), float32_input(call, 2),
                          [&](const Scalar& y, const Scalar& gate) {
                            return cast(builder.dtype(call.input(0)),
                                        y * (is_sigmoid ? ops::sigmoid(gate) : ops::silu(gate)));
                          });
}

ValueId import_gated_add(Call& call) {
  Builder& builder = call.builder();
  const ValueId gated = ops::binary(builder, ScalarOp::Mul, call.float_input(1), call.input(2));
  return ops::binary(builder, ScalarOp::Add, call.input(0), gated);
}

ValueId with_unit_length(Builder& builder, ValueId x) {
  constexpr double kEpsilon = 1e-12;
  const ValueId factor = ops::reduce(
      builder, ScalarOp::Add, x, {{-1}, true}, [](const Scalar& each) { return each * each; },
      [](const Scalar& sum) { return ops::rsqrt(sum + ops::like(sum, kEpsilon)); });
  return ops::binary(builder, ScalarOp::Mul, x, factor);
}

/// GatedDeltaNet's decay, [batch, heads, sequence, depth], from the projection `raw` in that form.
ValueId activated_decay(Call& call, ValueId raw) {
  Builder& builder = call.builder();
  const std::string_view activation =
      call.choice("gate_activation", {"none", "softplus", "qwen", "sigmoid", "kda"});
  const double lowest = call.real("gate_lower_bound", -5);
  if (activation == "none") return raw;
  const auto by_head = [&](size_t position) {
    return ops::reshape(builder, float32_input(call, position), {builder.shape(raw)[1], 1, -1});
  };
  return ops::elementwise(builder, {raw, by_head(7), by_head(8)}, [&](const ops::Scalars& s) {
    const Scalar speed = unary(ScalarOp::Exp, s[1]);
    if (activation == "softplus" || activation == "qwen")
      return -speed * ops::softplus(s[0] + s[2]);
    return ops::like(speed, lowest) * ops::sigmoid(speed * (s[0] + s[2]));
  });
}

/// The same recurrence, with its tokens before its heads and its state transposed.
Items import_gated_delta_net(Call& call) {
  Builder& builder = call.builder();
  call.require_default("state_update_capacity", 0);
  const bool is_packed = !call.has_input(1);
  ops::require_min_rank(builder, call.input(0), is_packed ? 2 : 3, "the query");
  const Indices& given = builder.shape(call.input(0));
  const Indices tokens = ops::sublist(given, 0, given.size() - (is_packed ? 1 : 2));
  if (tokens.size() > 2) call.fail("its query cannot have rank {}", given.size());
  const Index batch = tokens.size() == 2 ? tokens[0] : builder.shape(call.input(6, 4))[0];
  const Index length = tokens.size() == 2 ? tokens[1] : floor_div(tokens[0], batch);
  const auto by_heads = [&](ValueId x) {
    ops::require_min_rank(builder, x, tokens.size() + 1, "each input");
    const Indices& shape = builder.shape(x);
    const Index depth = product(ops::sublist(shape, tokens.size() + 1, shape.size()));
    return ops::permute(builder,
                        ops::reshape(builder, x, {batch, length, shape[tokens.size()], depth}),
                        {0, 2, 1, 3});
  };
  ValueIds heads;
  if (is_packed) {
    const Indices& state = builder.shape(call.input(6, 4));
    const Index value_width = state[1] * state[2];
    const Index key_width = floor_div(given.back() - value_width, 2);
    heads = ops::split(builder,
                       ops::reshape(builder, float32_input(call, 0), {batch, length, given.back()}),
                       2, {key_width, key_width, value_width});
    for (size_t i = 0; i < 3; ++i)
      heads[i] = split_heads(builder, heads[i], i == 2 ? state[1] : floor_div(key_width, state[3]));
  } else {
    for (size_t i = 0; i < 3; ++i) heads.push_back(by_heads(float32_input(call, i)));
  }
  if (call.flag("qk_l2_norm")) {
    for (size_t i = 0; i < 2; ++i) heads[i] = with_unit_length(builder, heads[i]);
  }
  ops::LinearAttention in{heads[0], heads[1], heads[2]};
  if (call.has_input(6)) in.state = ops::permute(builder, float32_input(call, 6), {0, 1, 3, 2});
  const UpdateRule rule = update_rule(call);
  for (const char* name : {"gate_activation", "gate_lower_bound"}) call.ignore(name);
  if (rule.decays) in.decay = activated_decay(call, by_heads(float32_input(call, 4)));
  const bool squashes = call.choice("beta_activation", {"none", "sigmoid"}) == "sigmoid";
  if (rule.corrects) in.rate = by_heads(float32_input(call, 5));
  if (in.rate && squashes) in.rate = ops::elementwise(builder, *in.rate, ops::sigmoid);
  in.scale = stated_scale(call);
  const ops::Recalled recalled = ops::linear_attention(builder, in);
  const Indices& shape = builder.shape(recalled.result);
  const ValueId result = ops::reshape(builder, ops::permute(builder, recalled.result, {0, 2, 1, 3}),
                                      ops::joined(tokens, {shape[1], shape[3]}));
  return {ops::cast(builder, result, builder.dtype(call.input(0))),
          ops::permute(builder, recalled.state, {0, 1, 3, 2})};
}

}  // namespace

void add_linear_attention_operators(OperatorTable& table) {
  table.add("LinearAttention", import_linear_attention);
  table.add("com.microsoft.LinearAttention", import_contributed_linear_attention).limits =
      "No `state_window`.";
  table.add("com.microsoft.GatedDeltaNet", import_gated_delta_net).limits =
      "No `cu_seqlens`, and no `state_update`.";
  table.add("com.microsoft.LinearAttentionGate", import_linear_attention_gate);
  table.add("com.microsoft.GatedRMSNorm", import_gated_norm);
  table.add("com.microsoft.GatedAdd", import_gated_add).limits = "No `gate_weight`.";
}

}  // namespace insitu::onnx
