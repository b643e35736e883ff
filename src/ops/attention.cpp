#include "ops/attention.h"

#include <limits>

#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/reduction.h"

namespace insitu::ops {
namespace {

/// The head of `shared`, the key or the value, that serves this one of the query's `heads`.
Index shared_head(Builder& builder, ValueId shared, const Index& head, const Index& heads) {
  const Index& fewer = builder.shape(shared)[1];
  if (fewer == heads) return head;
  const Index each = floor_div(heads, fewer);
  builder.require_equal(heads, each * fewer,
                        "the query's heads must be a multiple of the key's and the value's");
  return floor_div(head, each);
}

ValueId attention_scores(Builder& builder, ValueId query, ValueId key,
                         std::optional<double> scale) {
  const Indices& q = builder.shape(query);
  const Indices& k = builder.shape(key);
  const Index batch = same_size(builder, q[0], k[0], "the batches of the query and the key");
  const Index depth = same_size(builder, q[3], k[3], "the depths of the query and the key");
  return builder.compute({batch, q[1], q[2], k[2]}, [&](const Indices& i) {
    const Index head = shared_head(builder, key, i[1], q[1]);
    const Scalar score = sum_of_products(
        {depth},
        [&](const Indices& d) { return widen(builder.at(query, {i[0], i[1], i[2], d[0]})); },
        [&](const Indices& d) { return widen(builder.at(key, {i[0], head, i[3], d[0]})); });
    return score * (scale ? like(score, *scale) : rsqrt(cast(score.dtype(), index_value(depth))));
  });
}

/// `x` from `first` on along one axis.
ValueId tail_of(Builder& builder, ValueId x, size_t axis, const Index& first, const Index& count) {
  return builder.compute(replaced(builder.shape(x), axis, count), [&](const Indices& i) {
    return builder.at(x, replaced(i, axis, first + i[axis]));
  });
}

/// Leaves out the keys that no query's window reaches, so that a step's work stops growing.
void drop_unseen_keys(Builder& builder, ValueId& key, ValueId& value, Attention& options) {
  if (!options.window || !options.causal_offset || options.key_counts || options.mask ||
      options.last_sees_all || !provably_less(0, *options.window))
    return;
  const Index& keys = builder.shape(key)[2];
  if (keys != builder.shape(value)[2] || !provably_at_most(*options.causal_offset, keys)) return;
  const Index first = max(*options.causal_offset + 1 - *options.window, 0);
  if (first == 0) return;
  key = tail_of(builder, key, 2, first, keys - first);
  value = tail_of(builder, value, 2, first, keys - first);
  options.causal_offset = *options.causal_offset - first;
}

ValueId mask_scores(Builder& builder, ValueId scores, const Attention& options) {
  if (!options.mask && !options.causal_offset && !options.key_counts) return scores;
  if (options.key_counts) {
    require_rank(builder, *options.key_counts, 1, "the counts of keys");
    same_size(builder, builder.shape(*options.key_counts)[0], builder.shape(scores)[0],
              "the counts of keys and the batch");
  }
  if (options.mask) require_broadcast(builder, builder.shape(*options.mask), builder.shape(scores));
  return builder.compute(builder.shape(scores), [&](const Indices& i) {
    Scalar score = builder.at(scores, i);
    Scalar seen = integer(DType::Bool, 1);
    if (options.mask && builder.dtype(*options.mask) == DType::Bool) {
      seen = broadcast_at(builder, *options.mask, i);
    } else if (options.mask) {
      score = score + cast(score.dtype(), broadcast_at(builder, *options.mask, i));
    }
    Scalar key = index_value(i[3]);
    if (options.key_counts) {
      key = key - cast(DType::I64, builder.at(*options.key_counts, {i[0]}));
      seen = seen & less(key, index_value(0));
    }
    if (options.causal_offset) {
      const Index end = i[2] + *options.causal_offset + 1;
      if (options.window) seen = seen & less_equal(index_value(end - *options.window), key);
      Scalar is_early = less(key, index_value(end));
      if (options.last_sees_all)
        is_early = is_early | equal(index_value(i[2] + 1), index_value(builder.shape(scores)[2]));
      seen = seen & is_early;
    }
    return select(seen, score, identity(ScalarOp::Max, score.dtype()));
  });
}

/// `rows`, with zeros for each query whose highest score shows that it sees no key.
ValueId zero_unseeing_rows(Builder& builder, ValueId rows, ValueId peak) {
  return elementwise(builder, {rows, peak}, [](const Scalars& s) {
    return select(equal(s[1], identity(ScalarOp::Max, s[1].dtype())), like(s[0], 0), s[0]);
  });
}

/// `rows`, less the share of each softmax that its head's sink takes.
ValueId drain_into_sinks(Builder& builder, ValueId rows, const Softmax& softmax, ValueId sinks) {
  require_rank(builder, sinks, 1, "the sinks");
  same_size(builder, builder.shape(sinks)[0], builder.shape(rows)[1],
            "the counts of sinks and of heads");
  return builder.compute(builder.shape(rows), [&](const Indices& i) {
    const Scalar total = broadcast_at(builder, softmax.total, i);
    // A peak with this floor can be found as the keys go by: see the pass `defer-division`.
    const Scalar floor =
        like(total, total.dtype() == DType::F64 ? std::numeric_limits<double>::lowest()
                                                : std::numeric_limits<float>::lowest());
    const Scalar peak = max(broadcast_at(builder, softmax.peak, i), floor);
    const Scalar sink = unary(ScalarOp::Exp, cast(total.dtype(), builder.at(sinks, {i[1]})) - peak);
    return cast(builder.dtype(rows), widen(builder.at(rows, i)) * (total / (total + sink)));
  });
}

ValueId weigh_values(Builder& builder, ValueId weights, ValueId value) {
  const Indices& w = builder.shape(weights);
  const Indices& v = builder.shape(value);
  same_size(builder, w[0], v[0], "the batches of the query and the value");
  const Index keys = same_size(builder, w[3], v[2], "the lengths of the key and the value");
  return builder.compute({w[0], w[1], w[2], v[3]}, [&](const Indices& i) {
    const Index head = shared_head(builder, value, i[1], w[1]);
    const Scalar sum = sum_of_products(
        {keys}, [&](const Indices& k) { return builder.at(weights, {i[0], i[1], i[2], k[0]}); },
        [&](const Indices& k) { return widen(builder.at(value, {i[0], head, k[0], i[3]})); });
    return cast(builder.dtype(value), sum);
  });
}

}  // namespace

Attended attention(Builder& builder, ValueId query, ValueId key, ValueId value, Attention options) {
  require_rank(builder, query, 4, "the query");
  require_rank(builder, key, 4, "the key");
  require_rank(builder, value, 4, "the value");
  require_float(builder, query);
  require_same_dtype(builder, {query, key, value});
  drop_unseen_keys(builder, key, value, options);
  Attended steps;
  steps.scores = attention_scores(builder, query, key, options.scale);
  steps.capped = steps.scores;
  if (options.softcap > 0) {
    steps.capped = elementwise(builder, steps.scores, [&](const Scalar& score) {
      const Scalar cap = like(score, options.softcap);
      return cap * unary(ScalarOp::Tanh, score / cap);
    });
  }
  steps.masked = mask_scores(builder, steps.capped, options);
  const Softmax shares = softmax_with_peak(builder, steps.masked, {-1});
  steps.weights = shares.result;
  steps.result = weigh_values(builder, steps.weights, value);
  if (options.sinks) steps.result = drain_into_sinks(builder, steps.result, shares, *options.sinks);
  if (options.zero_masked_rows && (options.mask || options.key_counts || options.window == 0)) {
    // The product takes the weights as they are, so that no score pays for this.
    steps.result = zero_unseeing_rows(builder, steps.result, shares.peak);
    steps.weights = zero_unseeing_rows(builder, steps.weights, shares.peak);
  }
  return steps;
}

ExtendedCache extend_cache(Builder& builder, ValueId past, ValueId fresh,
                           std::optional<int64_t> window) {
  require_rank(builder, past, 4, "a cache");
  const ValueId whole = concat(builder, {past, fresh}, 2);
  if (!window) return {whole, whole};
  const Index& length = builder.shape(whole)[2];
  const Index kept = min(length, *window);
  return {whole, tail_of(builder, whole, 2, length - kept, kept)};
}

}  // namespace insitu::ops
