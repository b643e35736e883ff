#pragma once

#include <optional>

#include "ops/shape.h"

namespace insitu::ops {

/// Each operand is float32 [batch, heads, sequence, depth]. The state has the value's heads, and
/// neighbours among those share a head of the key or of the query, if that has fewer.
struct LinearAttention {
  ValueId query;
  ValueId key;
  ValueId value;
  /// [batch, heads, key depth, value depth]. By default, zeros.
  std::optional<ValueId> state;
  /// The logarithm of what is left of the state after each token. Its depth is 1 or the key's.
  std::optional<ValueId> decay;
  /// With it, each token replaces this share of what the state recalls for its key: the delta rule.
  /// Its depth is 1.
  std::optional<ValueId> rate;
  std::optional<double> scale;  ///< By default, 1 / sqrt(depth).
};

struct Recalled {
  ValueId result;  ///< It has the heads of the query or of the value, whichever are more.
  ValueId state;
};

/// Adds the outer product of each token's key and value to a state, which its query then reads.
Recalled linear_attention(Builder& builder, const LinearAttention& in);

}  // namespace insitu::ops
