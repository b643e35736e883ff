#include "ops/attention.h"

#include "onnx/operators/heads.h"
#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/indexing.h"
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

}  // namespace

ValueId positions_from(Builder& builder, const Scalar& first, const Index& count) {
  return builder.compute({1, count}, [&](const Indices& i) { return first + index_value(i[1]); });
}

void add_attention_operators(OperatorTable& table) {
  table.add("Attention", import_attention).limits =
      "The softmax is in float32, or in float64 for float64 data, whatever `softmax_precision` "
      "says.";
  table.add("RotaryEmbedding", import_rotary_embedding);
}

}  // namespace insitu::onnx
