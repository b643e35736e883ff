#include "ops/attention.h"

#include "onnx/operators/heads.h"
#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/indexing.h"
#include "ops/loop.h"
#include "ops/movement.h"
#include "ops/shape.h"

namespace insitu::onnx {
namespace {

/// An input as [batch, heads, sequence, depth]. `count` is the attribute that counts its heads.
ValueId input_by_heads(Call& call, size_t position, const char* count) {
  Builder& builder = call.builder();
  const ValueId x = call.float_input(position);
  if (builder.rank(x) == 3) return split_heads(builder, x, call.positive(count));
  ops::require_rank(builder, x, 4, fmt::format("input {}", position));
  if (const int64_t stated = call.integer(count, 0); stated != 0) {
    ops::same_size(builder, builder.shape(x)[1], stated, "the counts of heads");
  }
  return x;
}

/// The value of a mask that hides a key.
Scalar hidden(DType mask) { return identity(ScalarOp::Max, mask); }

std::optional<ValueId> attention_mask(Call& call, const Index& keys) {
  Builder& builder = call.builder();
  std::optional<ValueId> mask = call.optional_input(3);
  if (call.opset() < 24) return mask;
  if (mask && builder.rank(*mask) > 0 && builder.shape(*mask).back() != keys) {
    builder.require_at_most(builder.shape(*mask).back(), keys, "the mask is longer than the keys");
    const size_t rank = builder.rank(*mask);
    ops::Padding padding{Indices(rank), Indices(rank), {}, hidden(builder.dtype(*mask))};
    padding.after.back() = keys - builder.shape(*mask).back();
    mask = ops::pad(builder, *mask, padding);
  }
  return mask;
}

Items import_attention(Call& call) {
  Builder& builder = call.builder();
  const ValueId query = input_by_heads(call, 0, "q_num_heads");
  ValueId key = input_by_heads(call, 1, "kv_num_heads");
  ValueId value = input_by_heads(call, 2, "kv_num_heads");
  Index past = 0;
  if (call.has_input(4) || call.has_input(5)) {
    past = builder.shape(call.input(4, 4))[2];
    key = ops::concat(builder, {call.input(4), key}, 2);
    value = ops::concat(builder, {call.input(5), value}, 2);
  }
  ops::Attention options{.softcap = call.real("softcap", 0),
                         .mask = attention_mask(call, builder.shape(key)[2]),
                         .zero_masked_rows = true};
  if (call.opset() >= 24 && call.has_input(6)) {
    if (call.has_input(4)) call.fail("it takes nonpad_kv_seqlen or a past, but not both");
    options.key_counts = call.integer_input(6);
  }
  if (call.has("scale")) options.scale = call.real("scale");
  if (call.flag("is_causal")) {
    options.causal_offset = options.key_counts ? -builder.shape(query)[2] : past;
  }
  call.dtype("softmax_precision", DType::F32);
  const int64_t shown = call.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) call.fail("qk_matmul_output_mode cannot be {}", shown);

  const ops::Attended steps = ops::attention(builder, query, key, value, options);
  Items outputs = {
      builder.rank(call.input(0)) == 3 ? merge_heads(builder, steps.result) : steps.result, key,
      value};
  if (call.wants_output(3)) {
    const ValueIds stages = {steps.scores, steps.capped, steps.masked, steps.weights};
    outputs.emplace_back(ops::cast(builder, stages[shown], builder.dtype(query)));
  }
  return outputs;
}

ValueId import_rotary_embedding(Call& call) {
  Builder& builder = call.builder();
  const ValueId x = input_by_heads(call, 0, "num_heads");
  const int64_t stated = call.integer("rotary_embedding_dim", 0);
  const auto angles = [&](size_t position) {
    const ValueId table = call.has_input(3)
                              ? ops::take(builder, call.input(position, 2), call.input(3, 2), 0)
                              : call.input(position, 3);
    ops::same_size(builder, builder.shape(table)[2] * 2, stated != 0 ? stated : builder.shape(x)[3],
                   "the rotated depth and twice the width of the cache");
    return table;
  };
  const ValueId cosines = angles(1);
  const ValueId result = rotate_pairs(builder, x, cosines, angles(2), call.flag("interleaved"));
  return builder.rank(call.input(0)) == 3 ? merge_heads(builder, result) : result;
}

/// Each is float32 [batch, heads, sequence, depth]. The last two may have 1 for a dimension.
struct LinearAttentionInputs {
  ValueId query;
  ValueId key;
  ValueId value;
  std::optional<ValueId> decay;
  std::optional<ValueId> rate;
};

/// The state, [batch, heads, key depth, value depth], after it has taken in token `t`.
ValueId absorb_token(Builder& builder, const LinearAttentionInputs& in, const Index& t,
                     ValueId state) {
  const Indices& shape = builder.shape(state);
  if (in.decay) {
    const ValueId before = state;
    state = builder.compute(shape, [&](const Indices& i) {
      const Scalar logarithm = ops::broadcast_at(builder, *in.decay, {i[0], i[1], t, i[2]});
      return builder.at(before, i) * unary(ScalarOp::Exp, logarithm);
    });
  }
  const ValueId change = builder.compute({shape[0], shape[1], shape[3]}, [&](const Indices& i) {
    Scalar value = builder.at(in.value, {i[0], i[1], t, i[2]});
    if (!in.rate) return value;
    const Scalar recalled = reduce(ScalarOp::Add, {shape[2]}, [&](const Indices& k) {
      return builder.at(state, {i[0], i[1], k[0], i[2]}) *
             builder.at(in.key, {i[0], i[1], t, k[0]});
    });
    return ops::broadcast_at(builder, *in.rate, {i[0], i[1], t, 0}) * (value - recalled);
  });
  return builder.compute(shape, [&](const Indices& i) {
    return builder.at(state, i) +
           builder.at(in.key, {i[0], i[1], t, i[2]}) * builder.at(change, {i[0], i[1], i[3]});
  });
}

LinearAttentionInputs linear_attention_inputs(Call& call) {
  Builder& builder = call.builder();
  const int64_t heads = call.positive("kv_num_heads");
  const auto by_heads = [&](size_t position, const Index& count) {
    return split_heads(builder, ops::cast(builder, call.float_input(position, 3), DType::F32),
                       count);
  };
  LinearAttentionInputs in{by_heads(0, call.positive("q_num_heads")), by_heads(1, heads),
                           by_heads(2, heads)};
  const Indices& keys = builder.shape(in.key);
  for (const size_t d : {0, 2}) {
    ops::same_size(builder, builder.shape(in.query)[d], keys[d], "the query and the key");
    ops::same_size(builder, builder.shape(in.value)[d], keys[d], "the value and the key");
  }
  ops::same_size(builder, builder.shape(in.query)[3], keys[3], "the depths of query and key");
  const std::string_view rule =
      call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (rule.starts_with("gated")) {
    in.decay = by_heads(4, heads);
    ops::require_broadcast(builder, builder.shape(*in.decay), keys);
  }
  if (rule.ends_with("delta")) {
    in.rate = by_heads(5, builder.shape(call.input(5, 3))[2] == 1 ? 1 : heads);
    ops::require_broadcast(builder, builder.shape(*in.rate), ops::replaced(keys, 3, 1));
  }
  return in;
}

Items import_linear_attention(Call& call) {
  Builder& builder = call.builder();
  call.ignore("chunk_size");
  const LinearAttentionInputs in = linear_attention_inputs(call);
  const Indices& queries = builder.shape(in.query);
  const Indices& values = builder.shape(in.value);
  builder.require_equal(mod(queries[1], values[1]), 0, "the query's heads must form equal groups");
  const Index group = floor_div(queries[1], values[1]);
  const Scalar zero = number(DType::F32, 0);
  const double stated = call.real("scale", 0);
  const Scalar scale =
      stated != 0 ? ops::like(zero, stated) : ops::rsqrt(cast(DType::F32, index_value(queries[3])));
  const Indices state_shape = {values[0], values[1], queries[3], values[3]};
  const std::optional<ValueId> past = call.optional_input(3);
  const ValueIds initial = {
      past ? ops::broadcast_to(builder, ops::cast(builder, *past, DType::F32), state_shape)
           : ops::full(builder, state_shape, zero),
      ops::full(builder, ops::replaced(queries, 3, values[3]), zero)};
  const ValueIds last =
      ops::counted_loop(builder, queries[2], initial, [&](const Index& t, const ValueIds& carried) {
        const ValueId state = absorb_token(builder, in, t, carried[0]);
        const ValueId row =
            builder.compute({queries[0], queries[1], values[3]}, [&](const Indices& i) {
              return scale * reduce(ScalarOp::Add, {queries[3]}, [&](const Indices& k) {
                       return builder.at(in.query, {i[0], i[1], t, k[0]}) *
                              builder.at(state, {i[0], floor_div(i[1], group), k[0], i[2]});
                     });
            });
        return ValueIds{state, ops::with_row(builder, carried[1], 2, t, row)};
      });
  return {ops::cast(builder, merge_heads(builder, last[1]), builder.dtype(call.input(0))),
          ops::cast(builder, last[0], builder.dtype(past.value_or(call.input(0))))};
}

}  // namespace

void add_attention_operators(OperatorTable& table) {
  table.add("Attention", import_attention).limits =
      "The softmax is in float32, or in float64 for float64 data, whatever `softmax_precision` "
      "says.";
  table.add("RotaryEmbedding", import_rotary_embedding);
  table.add("LinearAttention", import_linear_attention);
}

}  // namespace insitu::onnx
