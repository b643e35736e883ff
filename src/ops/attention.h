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
  /// A query that sees no key gives zeros, not NaN.
  bool zero_masked_rows = false;
};

/// Each step, in order. All but the result are float32 for half-width data.
struct Attended {
  ValueId scores;
  ValueId capped;
  ValueId masked;
  ValueId weights;
  ValueId result;
};

/// Each operand is [batch, heads, sequence, depth]. Neighbouring heads of the query share a head
/// of the key and the value, if those have fewer.
Attended attention(Builder& builder, ValueId query, ValueId key, ValueId value,
                   const Attention& options);

}  // namespace insitu::ops
