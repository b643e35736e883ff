#pragma once

#include <optional>

#include "ops/shape.h"

namespace insitu::ops {

struct Attention {
  std::optional<double> scale;  ///< By default, 1 / sqrt(depth).
  double softcap = 0;           ///< If positive, scores become softcap * tanh(scores / softcap).
  /// Broadcasts to [batch, heads, queries, keys]. A float is added; a bool keeps where it is true.
  std::optional<ValueId> mask;
  /// A vector of integers: for each entry of the batch, how many of the keys are not padding.
  std::optional<ValueId> key_counts;
  /// Query i sees only the keys up to i + causal_offset, plus its entry of `key_counts`.
  std::optional<Index> causal_offset;
  /// With `causal_offset`, the last query sees every key all the same.
  bool last_sees_all = false;
  /// With `causal_offset`, a query sees only the last this many of those.
  std::optional<Index> window;
  /// A score for each head of the query, which joins its softmax and has no value to add.
  std::optional<ValueId> sinks;
  /// A query that sees no key gives zeros, not NaN.
  bool zero_masked_rows = false;
};

/// Each step, in order. All but the result are float32 for half-width data. They leave out the
/// keys before the first query's window, and the weights leave out the sinks.
struct Attended {
  ValueId scores;
  ValueId capped;
  ValueId masked;
  ValueId weights;
  ValueId result;
};

/// Each operand is [batch, heads, sequence, depth]. Neighbouring heads of the query share a head
/// of the key and the value, if those have fewer.
Attended attention(Builder& builder, ValueId query, ValueId key, ValueId value, Attention options);

struct ExtendedCache {
  ValueId whole;  ///< What attention reads.
  ValueId kept;   ///< What the next call takes as its past.
};

/// Appends `fresh` to `past`, both [batch, heads, sequence, depth]. With a window, only that many
/// positions are kept, and a state that carries them stops growing. The length of such a `past`
/// needs a size of its own, and is the `causal_offset`, but not the position of the first query.
ExtendedCache extend_cache(Builder& builder, ValueId past, ValueId fresh,
                           std::optional<int64_t> window = {});

}  // namespace insitu::ops
