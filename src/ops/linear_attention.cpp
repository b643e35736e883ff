#include "ops/linear_attention.h"

#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/loop.h"
#include "ops/movement.h"

namespace insitu::ops {
namespace {

/// The one of `fewer` heads that serves this one of `heads`.
Index serving_head(const Index& head, const Index& heads, const Index& fewer) {
  return floor_div(head, floor_div(heads, fewer));
}

/// The state after it has taken in token `t`. `kept` is the exponential of the decay.
ValueId absorb_token(Builder& builder, const LinearAttention& in, std::optional<ValueId> kept,
                     const Index& t, ValueId state) {
  const Indices& shape = builder.shape(state);
  const auto key = [&](const Index& batch, const Index& head, const Index& d) {
    return builder.at(in.key,
                      {batch, serving_head(head, shape[1], builder.shape(in.key)[1]), t, d});
  };
  const auto decayed = [&](const Scalar& x, const Index& batch, const Index& head, const Index& d) {
    return kept ? x * broadcast_at(builder, *kept, {batch, head, t, d}) : x;
  };
  // Decaying the key in place of the state spares a pass over the state.
  const ValueId probe = builder.compute(sublist(shape, 0, 3), [&](const Indices& i) {
    return decayed(key(i[0], i[1], i[2]), i[0], i[1], i[2]);
  });
  const ValueId change = builder.compute(removed(shape, 2), [&](const Indices& i) {
    Scalar value = builder.at(in.value, {i[0], i[1], t, i[2]});
    if (!in.rate) return value;
    const Scalar recalled = reduce(ScalarOp::Add, {shape[2]}, [&](const Indices& k) {
      return builder.at(probe, {i[0], i[1], k[0]}) * builder.at(state, {i[0], i[1], k[0], i[2]});
    });
    return broadcast_at(builder, *in.rate, {i[0], i[1], t, 0}) * (value - recalled);
  });
  return builder.compute(shape, [&](const Indices& i) {
    return decayed(builder.at(state, i), i[0], i[1], i[2]) +
           key(i[0], i[1], i[2]) * builder.at(change, {i[0], i[1], i[3]});
  });
}

}  // namespace

Recalled linear_attention(Builder& builder, const LinearAttention& in) {
  const Indices& queries = builder.shape(in.query);
  const Indices& keys = builder.shape(in.key);
  const Indices& values = builder.shape(in.value);
  for (const size_t d : {0, 2}) {
    same_size(builder, queries[d], keys[d], "the query and the key");
    same_size(builder, values[d], keys[d], "the value and the key");
  }
  same_size(builder, queries[3], keys[3], "the depths of query and key");
  const Index heads = max(queries[1], values[1]);
  builder.require_equal(mod(heads, queries[1]) + mod(heads, values[1]) + mod(values[1], keys[1]), 0,
                        "the heads must form equal groups");
  if (in.decay) require_broadcast(builder, builder.shape(*in.decay), replaced(values, 3, keys[3]));
  if (in.rate) require_broadcast(builder, builder.shape(*in.rate), replaced(values, 3, 1));

  const Scalar zero = number(DType::F32, 0);
  const Scalar scale = in.scale ? like(zero, *in.scale) : rsqrt(size_like(zero, keys[3]));
  const Indices state_shape = {values[0], values[1], keys[3], values[3]};
  const ValueIds initial = {
      in.state ? broadcast_to(builder, *in.state, state_shape) : full(builder, state_shape, zero),
      full(builder, replaced(values, 1, heads), zero)};
  const auto kept =
      in.decay ? std::optional(unary(builder, ScalarOp::Exp, *in.decay)) : std::nullopt;
  const auto step = [&](const Index& t, const ValueIds& carried) {
    const ValueId state = absorb_token(builder, in, kept, t, carried[0]);
    const ValueId row = builder.compute({values[0], heads, values[3]}, [&](const Indices& i) {
      return scale * reduce(ScalarOp::Add, {keys[3]}, [&](const Indices& k) {
               return builder.at(in.query, {i[0], serving_head(i[1], heads, queries[1]), t, k[0]}) *
                      builder.at(state, {i[0], serving_head(i[1], heads, values[1]), k[0], i[2]});
             });
    });
    return ValueIds{state, with_row(builder, carried[1], 2, t, row)};
  };
  // A decoder's step needs no loop, whose carried tensors would be copied in and out.
  const ValueIds last =
      values[2] == 1 ? step(0, initial) : counted_loop(builder, values[2], initial, step);
  return {last[1], last[0]};
}

}  // namespace insitu::ops
