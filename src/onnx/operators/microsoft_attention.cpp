#include <algorithm>

#include "onnx/operators/heads.h"
#include "onnx/table.h"
#include "onnx/values.h"
#include "ops/attention.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/indexing.h"
#include "ops/linear_algebra.h"
#include "ops/movement.h"
#include "ops/shape.h"

// The attention operators that ONNX Runtime's tools leave in the transformers that people publish.
namespace insitu::onnx {
namespace {

/// Turns input 0 by the angles that `pick` takes from each of the tables, which are inputs 2 and 3.
/// It is given a table and the count of tokens.
ValueId rotate_by_tables(Call& call, const std::function<ValueId(ValueId, const Index&)>& pick) {
  Builder& builder = call.builder();
  ValueId x = call.float_input(0);
  const Index turned = builder.shape(call.input(2, 2))[1] * 2;
  const int64_t heads = call.integer("num_heads", 0);
  if (const int64_t stated = call.integer("rotary_embedding_dim", 0); stated != 0) {
    ops::same_size(builder, turned, stated, "the rotated depth and twice the width of the cache");
  }
  if (call.flag("is_packed_batching") || call.real("scale", 1) != 1) {
    call.fail(ErrorCode::Unsupported, "is_packed_batching and scale are not supported");
  }
  const bool merged = builder.rank(x) == 3;
  if (merged)
    x = split_heads(builder, x, heads > 0 ? heads : floor_div(builder.shape(x)[2], turned));
  ops::require_rank(builder, x, 4, "the input");
  const ValueId cosines = pick(call.input(2), builder.shape(x)[2]);
  const ValueId sines = pick(call.input(3, 2), builder.shape(x)[2]);
  x = rotate_pairs(builder, x, cosines, sines, call.flag("interleaved"));
  return merged ? merge_heads(builder, x) : x;
}

ValueId import_contributed_rotary(Call& call) {
  Builder& builder = call.builder();
  return rotate_by_tables(call, [&](ValueId table, const Index& tokens) {
    ValueId positions = call.integer_input(1);
    if (builder.rank(positions) != 2)
      positions = positions_from(builder, cast(DType::I64, call.scalar(1)), tokens);
    return ops::take(builder, table, positions, 0);
  });
}

/// A token has a time, a row and a column, and each of those turns its own section of the pairs.
ValueId import_multimodal_rotary(Call& call) {
  Builder& builder = call.builder();
  const Integers sections = call.integers("mrope_section");
  if (sections.size() != 3 || std::ranges::min(sections) < 0)
    call.fail("mrope_section needs 3 entries that are not negative");
  ops::same_size(builder, builder.shape(call.input(2, 2))[1],
                 Index(sections[0]) + sections[1] + sections[2],
                 "the width of the cache and the sum of mrope_section");
  ops::same_size(builder, builder.shape(call.input(1, 3))[0], 3, "the kinds of position and 3");
  const int64_t layout = call.integer("mrope_layout", 0);
  if (layout != 0 && layout != 1) call.fail("mrope_layout cannot be {}", layout);
  const auto turns = [&](int64_t kind, const Index& pair) {
    if (layout == 1)
      return in_range(mod(pair, 3), kind, kind + 1) & in_range(pair, 0, 3 * sections[kind]);
    const int64_t first = sections[0] + (kind == 2 ? sections[1] : 0);
    return in_range(pair, first, first + sections[kind]);
  };
  return rotate_by_tables(call, [&](ValueId table, const Index& /*tokens*/) {
    const ValueId all = ops::take(builder, table, call.integer_input(1), 0);
    return builder.compute(ops::removed(builder.shape(all), 0), [&](const Indices& i) {
      const auto angle = [&](int64_t kind) { return builder.at(all, ops::inserted(i, 0, kind)); };
      return select(turns(1, i[2]), angle(1), select(turns(2, i[2]), angle(2), angle(0)));
    });
  });
}

/// The count of keys in the cache that is the input at `position`.
Index past_length(Call& call, size_t position) {
  return call.has_input(position) ? call.builder().shape(call.input(position, 4))[2] : 0;
}

/// Attends with the query, key and value in `heads`, after the keys and values in `past`, if any.
/// Gives the result and the present keys and values.
Items attend_with_past(Call& call, ValueIds heads, const ValueIds& past, ops::Attention options) {
  Builder& builder = call.builder();
  for (size_t i = 0; i < past.size(); ++i) {
    heads[i + 1] = ops::concat(builder, {past[i], heads[i + 1]}, 2);
  }
  if (const double scale = call.real("scale", 0); scale != 0) options.scale = scale;
  const ValueId result = ops::attention(builder, heads[0], heads[1], heads[2], options).result;
  return {merge_heads(builder, result), heads[1], heads[2]};
}

/// The cached keys and values that are the inputs at `position` and after it, or none.
ValueIds past_inputs(Call& call, size_t position) {
  if (!call.has_input(position) && !call.has_input(position + 1)) return {};
  return {call.input(position), call.input(position + 1)};
}

/// Whether each key is kept, for scores of this shape. The mask has a flag for each key, or for
/// each query and key. Or it is a vector: where each entry's keys end, and then perhaps where they
/// start.
ValueId kept_keys(Builder& builder, ValueId mask, const Indices& scores) {
  const Indices& shape = builder.shape(mask);
  const Index& batch = scores[0];
  if (shape.size() == 1) {
    const bool has_starts = shape[0] != batch && shape[0] == batch * 2;
    if (!has_starts) ops::same_size(builder, shape[0], batch, "the mask's length and the batch");
    return builder.compute({batch, 1, 1, scores[3]}, [&](const Indices& i) {
      const auto is_before = [&](const Index& entry) {
        return less(index_value(i[3]), cast(DType::I64, builder.at(mask, {entry})));
      };
      return has_starts ? is_before(i[0]) & ~is_before(batch + i[0]) : is_before(i[0]);
    });
  }
  if (shape.size() != 2 && shape.size() != 3) {
    builder.fail("its mask must have rank 1, 2 or 3, not {}", shape.size());
  }
  const ValueId flags =
      ops::expand_dims(builder, mask, shape.size() == 2 ? ops::Axes{1, 2} : ops::Axes{1});
  ops::require_broadcast(builder, builder.shape(flags), scores);
  return ops::elementwise(builder, flags, [](const Scalar& x) { return less(ops::like(x, 0), x); });
}

/// The masks that Attention and MultiHeadAttention share, for `heads` after `past` earlier keys.
/// Padding is not hidden outright: its scores are lowered by `mask_filter_value`.
ops::Attention padded_attention(Call& call, const ValueIds& heads, const Index& past,
                                size_t mask_position, std::optional<ValueId> bias) {
  Builder& builder = call.builder();
  const Indices& queries = builder.shape(heads[0]);
  const Index& keys = builder.shape(heads[1])[2];
  ops::Attention options{.mask = bias, .zero_masked_rows = bias.has_value()};
  const Scalar filter = number(DType::F32, call.real("mask_filter_value", -10000));
  if (call.has_input(mask_position)) {
    ValueIds terms = {kept_keys(builder, call.integer_input(mask_position),
                                ops::replaced(queries, 3, past + keys))};
    if (bias) terms.push_back(*bias);
    options.mask = ops::elementwise(builder, terms, [&](const ops::Scalars& s) {
      const Scalar lowered = select(s[0], ops::like(filter, 0), filter);
      return bias ? lowered + cast(DType::F32, s[1]) : lowered;
    });
  }
  if (call.flag("unidirectional")) {
    options.causal_offset = past;
    // ONNX Runtime masks no key from the last query, which matters where the keys are the longer.
    options.last_sees_all = !provably_at_most(keys, queries[2]);
  }
  return options;
}

Items import_multi_head_attention(Call& call) {
  Builder& builder = call.builder();
  ValueIds heads;
  Index first = 0;
  for (size_t position = 0; position < 3; ++position) {
    ValueId x = call.float_input(position);
    // A decoder is given the encoder's keys and values by heads, with their bias added already.
    if (position > 0 && builder.rank(x) == 4) {
      heads.push_back(x);
      continue;
    }
    const Index& width = builder.shape(call.input(position, 3))[2];
    if (call.has_input(3)) {
      const ValueId bias = ops::slice(builder, call.input(3, 1), {{0, first, first + width}});
      x = ops::binary(builder, ScalarOp::Add, x, bias);
    }
    first = first + width;
    heads.push_back(split_heads(builder, x, call.positive("num_heads")));
  }
  return attend_with_past(
      call, heads, past_inputs(call, 6),
      padded_attention(call, heads, past_length(call, 6), 4, call.optional_input(5)));
}

/// Attends with the query, key and value that lie side by side in `projected`, to which input 2 is
/// added. The cache holds the keys and then the values, along its first axis.
Items attend_packed(Call& call, ValueId projected, size_t mask_position, size_t past_position,
                    std::optional<ValueId> bias) {
  Builder& builder = call.builder();
  call.require_default("do_rotary", 0);
  call.require_default("past_present_share_buffer", 0);
  call.ignore("rotary_embedding_dim");
  if (call.has_input(2)) {
    ops::require_broadcast(builder, builder.shape(call.input(2, 1)), builder.shape(projected));
    projected = ops::binary(builder, ScalarOp::Add, projected, call.input(2));
  }
  Indices widths = to_indices(call.integers("qkv_hidden_sizes"));
  if (widths.empty()) widths.assign(3, floor_div(builder.shape(projected)[2], 3));
  if (widths.size() != 3) call.fail("qkv_hidden_sizes needs 3 entries, not {}", widths.size());
  ValueIds heads = ops::split(builder, projected, 2, widths);
  for (ValueId& x : heads) x = split_heads(builder, x, call.positive("num_heads"));
  ValueIds past;
  if (call.has_input(past_position)) {
    past = ops::split(builder, call.input(past_position, 5), 0, {1, 1});
    for (ValueId& x : past) x = ops::squeeze(builder, x, ops::Axes{0});
  }
  const Index earlier = past.empty() ? 0 : builder.shape(past[0])[2];
  const Items results = attend_with_past(
      call, heads, past, padded_attention(call, heads, earlier, mask_position, bias));
  if (!call.wants_output(1)) return {results[0]};
  return {results[0],
          ops::stack(builder, {call.as_tensor(results[1]), call.as_tensor(results[2])}, 0)};
}

Items import_packed_attention(Call& call) {
  const ValueId projected = ops::matmul(call.builder(), call.float_input(0, 3), call.input(1, 2));
  return attend_packed(call, projected, 3, 4, call.optional_input(5));
}

Items import_quantized_attention(Call& call) {
  const ValueId projected = call.apply(
      "com.microsoft.MatMulIntegerToFloat",
      {call.input(0, 3), call.input(1, 2), call.item(3), call.item(4), call.item(6), call.item(7)});
  return attend_packed(call, projected, 5, 8, {});
}

}  // namespace

void add_microsoft_attention_operators(OperatorTable& table) {
  table.add("com.microsoft.RotaryEmbedding", import_contributed_rotary).limits =
      "No packed batches, and no `scale`.";
  table.add("com.microsoft.MRotaryEmbedding", import_multimodal_rotary).limits =
      "No packed batches, and no `scale`.";
  const char* const plain_cache = "No `do_rotary`, and no `past_present_share_buffer`.";
  table.add("com.microsoft.Attention", import_packed_attention).limits = plain_cache;
  table.add("com.microsoft.QAttention", import_quantized_attention).limits = plain_cache;
  table.add("com.microsoft.MultiHeadAttention", import_multi_head_attention).limits =
      "The query, the key and the value must be three inputs.";
}

}  // namespace insitu::onnx
