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
#include "ops/normalization.h"
#include "ops/shape.h"

// The operators that ONNX Runtime's tools leave in the transformers that people publish.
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
  const double alpha = call.real("alpha", 1.702);
  return ops::elementwise(call.builder(), call.float_input(0), [&](const Scalar& x) {
    const Scalar wide = ops::widen(x);
    return cast(x.dtype(), wide * ops::sigmoid(ops::like(wide, alpha) * wide));
  });
}

template <bool centres>
Items import_skip_norm(Call& call) {
  Builder& builder = call.builder();
  const ValueId skipped = ops::binary(builder, ScalarOp::Add, call.float_input(0), call.input(1));
  const ValueId sum = plus_optional(call, skipped, centres ? 4 : 3);
  if (call.wants_output(1) || call.wants_output(2)) call.fail("its statistics are not supported");
  const ops::Norm norm{call.input(2), centres ? call.optional_input(3) : std::nullopt,
                       call.real("epsilon", 1e-12)};
  return {centres ? ops::layer_norm(builder, sum, {-1}, norm).result
                  : ops::rms_norm(builder, sum, {-1}, norm),
          Item(), Item(), sum};
}

/// The rows of a table of cosines or sines for the positions [batch, sequence].
ValueId angles_at(Call& call, size_t table, ValueId positions) {
  return ops::take(call.builder(), call.input(table, 2), positions, 0);
}

ValueId positions_from(Builder& builder, const Scalar& first, const Index& count) {
  return builder.compute({1, count}, [&](const Indices& i) { return first + index_value(i[1]); });
}

ValueId import_contributed_rotary(Call& call) {
  Builder& builder = call.builder();
  ValueId x = call.float_input(0);
  const Index turned = builder.shape(call.input(2, 2))[1] * 2;
  const int64_t heads = call.integer("num_heads", 0);
  if (const int64_t stated = call.integer("rotary_embedding_dim", 0); stated != 0) {
    ops::same_size(builder, turned, stated, "the rotated depth and twice the width of the cache");
  }
  if (call.flag("is_packed_batching") || call.real("scale", 1) != 1) {
    call.fail("is_packed_batching and scale are not supported");
  }
  const bool merged = builder.rank(x) == 3;
  if (merged)
    x = split_heads(builder, x, heads > 0 ? heads : floor_div(builder.shape(x)[2], turned));
  ops::require_rank(builder, x, 4, "the input");
  ValueId positions = call.integer_input(1);
  if (builder.rank(positions) != 2) {
    positions = positions_from(builder, cast(DType::I64, call.scalar(1)), builder.shape(x)[2]);
  }
  const ValueId cosines = angles_at(call, 2, positions);
  x = rotate_pairs(builder, x, cosines, angles_at(call, 3, positions), call.flag("interleaved"));
  return merged ? merge_heads(builder, x) : x;
}

/// The count of keys in the cache that is the input at `position`.
Index past_length(Call& call, size_t position) {
  return call.has_input(position) ? call.builder().shape(call.input(position, 4))[2] : 0;
}

/// Attends over the past, at inputs `past` and `past + 1`, and the new keys and values. Gives the
/// result and the present keys and values.
Items attend_with_past(Call& call, ValueIds heads, size_t past, ops::Attention options) {
  Builder& builder = call.builder();
  if (call.has_input(past) || call.has_input(past + 1)) {
    heads[1] = ops::concat(builder, {call.input(past), heads[1]}, 2);
    heads[2] = ops::concat(builder, {call.input(past + 1), heads[2]}, 2);
  }
  if (const double scale = call.real("scale", 0); scale != 0) options.scale = scale;
  options.zero_masked_rows = true;
  const ValueId result = ops::attention(builder, heads[0], heads[1], heads[2], options).result;
  return {merge_heads(builder, result), heads[1], heads[2]};
}

Items import_multi_head_attention(Call& call) {
  Builder& builder = call.builder();
  ValueIds heads;
  Index first = 0;
  for (size_t position = 0; position < 3; ++position) {
    ValueId x = call.float_input(position, 3);
    const Index& width = builder.shape(x)[2];
    if (call.has_input(3)) {
      const ValueId bias = ops::slice(builder, call.input(3, 1), {{0, first, first + width}});
      x = ops::binary(builder, ScalarOp::Add, x, bias);
    }
    first = first + width;
    heads.push_back(split_heads(builder, x, call.positive("num_heads")));
  }
  call.ignore("mask_filter_value");
  ops::Attention options{.mask = call.optional_input(5)};
  if (call.flag("unidirectional")) {
    builder.require_equal(builder.shape(heads[0])[2], builder.shape(heads[1])[2],
                          "if it is unidirectional, the key must be as long as the query");
    options.causal_offset = past_length(call, 6);
  }
  return attend_with_past(call, heads, 6, options);
}

/// Each call fails unless every entry of the batch has all `total` keys.
void require_unpadded(Call& call, const Index& total) {
  Builder& builder = call.builder();
  const ValueId lasts = call.integer_input(5);
  const auto differs = [&](const Scalar& given, const Index& expected) {
    return cast(DType::I64, ~equal(cast(DType::I64, given), index_value(expected)));
  };
  const Scalar short_entries = reduce(ScalarOp::Add, builder.shape(lasts), [&](const Indices& i) {
    return differs(builder.at(lasts, i), total - 1);
  });
  const Scalar wrong = min(short_entries + differs(call.scalar(6), total), index_value(1));
  builder.require_equal(as_size(builder, wrong, 1), 0,
                        "padded batches, and caches with room to spare, are not supported");
}

/// The rotary positions of GroupQueryAttention's queries, which come after `first` earlier tokens.
ValueId query_positions(Call& call, const Index& first, const Index& count) {
  Builder& builder = call.builder();
  if (!call.has_input(9)) return positions_from(builder, index_value(first), count);
  const ValueId given = call.input(9, 2);
  builder.require_at_most(count, builder.shape(given)[1], "each query needs a position");
  // Of a first prompt's positions, the operator is defined to read only the first.
  return builder.compute({builder.shape(given)[0], count}, [&](const Indices& i) {
    return select(equal(index_value(first), index_value(0)),
                  cast(DType::I64, builder.at(given, {0, 0})) + index_value(i[1]),
                  cast(DType::I64, builder.at(given, i)));
  });
}

Items import_group_query_attention(Call& call) {
  Builder& builder = call.builder();
  const int64_t query_heads = call.positive("num_heads");
  const int64_t key_heads = call.positive("kv_num_heads");
  ValueIds heads;
  if (call.has_input(1)) {
    for (size_t i = 0; i < 3; ++i) {
      heads.push_back(split_heads(builder, call.float_input(i), i == 0 ? query_heads : key_heads));
    }
  } else {
    const ValueId packed = split_heads(builder, call.float_input(0), query_heads + 2 * key_heads);
    heads = ops::split(builder, packed, 1, {query_heads, key_heads, key_heads});
  }
  const Index queries = builder.shape(heads[0])[2];
  const Index fresh = builder.shape(heads[1])[2];
  // A layer that shares another's cache brings no keys: those of its queries are there already.
  builder.require_equal(min(fresh, max(queries - fresh, fresh - queries)), 0,
                        "the key must be as long as the query, or empty");
  const Index total = past_length(call, 3) + fresh;
  require_unpadded(call, total);
  builder.require_at_most(queries, total, "each query must have its own key");
  const Index first = total - queries;
  if (call.flag("do_rotary")) {
    const ValueId positions = query_positions(call, first, queries);
    const ValueId cosines = angles_at(call, 7, positions);
    const ValueId sines = angles_at(call, 8, positions);
    for (size_t i = 0; i < 2; ++i) {
      const auto leading = [&](ValueId angles) {
        if (i == 0 || fresh == queries) return angles;
        return ops::slice(builder, angles, {{1, 0, fresh}});
      };
      heads[i] = rotate_pairs(builder, heads[i], leading(cosines), leading(sines),
                              call.flag("rotary_interleaved"));
    }
  }
  call.ignore("rotary_interleaved");
  if (call.integer("smooth_softmax", 0) > 0) call.fail("smooth_softmax is not supported");
  ops::Attention options{
      .softcap = call.real("softcap", 0), .mask = call.optional_input(10), .causal_offset = first};
  if (const int64_t window = call.integer("local_window_size", -1); window >= 0) {
    options.window = window;
  }
  return attend_with_past(call, heads, 3, options);
}

/// Number `position` in a row of bytes, each of which packs several, the lowest bits first.
Scalar unpacked(const Builder& builder, ValueId bytes, const Index& row, const Index& position,
                int64_t bits) {
  const Scalar byte = cast(DType::I32, builder.at(bytes, {row, floor_div(position, 8 / bits)}));
  const Scalar shift = cast(DType::I32, index_value(mod(position, 8 / bits) * bits));
  return binary(ScalarOp::ShiftRight, byte, shift) & integer(DType::I32, (1 << bits) - 1);
}

ValueId import_matmul_n_bits(Call& call) {
  Builder& builder = call.builder();
  const ValueId a = call.float_input(0);
  const int64_t depth = call.positive("K");
  const int64_t columns = call.positive("N");
  const int64_t block = call.positive("block_size");
  const int64_t bits = call.positive("bits", 4);
  if (8 % bits != 0 || block % 8 != 0)
    call.fail("{} bits in blocks of {} are not supported", bits, block);
  call.ignore("accuracy_level");
  const Index blocks = ceil_div(depth, block);
  const auto rows = [&](ValueId x, const Index& width) {
    return ops::reshape(builder, x, {columns, width});
  };
  const ValueId packed = rows(call.integer_input(1), blocks * (block * bits / 8));
  const ValueId scales = rows(call.float_input(2), blocks);
  std::optional<ValueId> zeros = call.optional_input(3);
  const bool packed_zeros = zeros && !is_float(builder.dtype(*zeros));
  if (zeros) zeros = rows(*zeros, packed_zeros ? ceil_div(blocks * bits, 8) : blocks);
  const ValueId weight = builder.compute({depth, columns}, [&](const Indices& i) {
    const Indices group = {i[1], floor_div(i[0], block)};
    Scalar zero = integer(DType::I32, 1 << (bits - 1));
    if (zeros) {
      zero = packed_zeros ? unpacked(builder, *zeros, group[0], group[1], bits)
                          : builder.at(*zeros, group);
    }
    const Scalar steps =
        cast(DType::F32, unpacked(builder, packed, i[1], i[0], bits)) - cast(DType::F32, zero);
    return cast(builder.dtype(a), steps * cast(DType::F32, builder.at(scales, group)));
  });
  return plus_optional(call, ops::matmul(builder, a, weight), 5);
}

ValueId import_fused_matmul(Call& call) {
  if (call.flag("transBatchA") || call.flag("transBatchB")) {
    call.fail("transposed batches are not supported");
  }
  const double alpha = call.real("alpha", 1);
  const ValueId plain = ops::matmul(call.builder(), call.float_input(0), call.input(1),
                                    {call.flag("transA"), call.flag("transB")});
  return ops::elementwise(call.builder(), plain, [&](const Scalar& x) {
    const Scalar wide = ops::widen(x);
    return cast(x.dtype(), wide * ops::like(wide, alpha));
  });
}

}  // namespace

void add_microsoft_operators(OperatorTable& table) {
  table.add("com.microsoft.Gelu", import_biased<ops::gelu>);
  table.add("com.microsoft.BiasGelu", import_biased<ops::gelu>);
  table.add("com.microsoft.FastGelu", import_biased<ops::gelu_tanh>);
  table.add("com.microsoft.QuickGelu", import_quick_gelu);
  const char* const no_statistics = "Does not give its statistics.";
  table.add("com.microsoft.SkipLayerNormalization", import_skip_norm<true>).limits = no_statistics;
  table.add("com.microsoft.SkipSimplifiedLayerNormalization", import_skip_norm<false>).limits =
      no_statistics;
  table.add("com.microsoft.RotaryEmbedding", import_contributed_rotary).limits =
      "No packed batches, and no `scale`.";
  table.add("com.microsoft.MultiHeadAttention", import_multi_head_attention).limits =
      "Takes a query, a key and a value of rank 3, and no `key_padding_mask`. If it is "
      "`unidirectional`, the key must be as long as the query.";
  table.add("com.microsoft.GroupQueryAttention", import_group_query_attention).limits =
      "A call with a padded batch, or with a cache that has room to spare, fails.";
  table.add("com.microsoft.MatMulNBits", import_matmul_n_bits).limits =
      "The weight is expanded to the input's type. No `g_idx`.";
  table.add("com.microsoft.FusedMatMul", import_fused_matmul).limits = "No transposed batches.";
}

}  // namespace insitu::onnx
