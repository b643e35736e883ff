#pragma once

#include <functional>
#include <optional>

#include "ops/shape.h"

/// A mixture of experts, which reads only the weights of the experts that some token chose.
///
///   mixture(builder, x, route(builder, logits, 2, true), 8, [&](const Index& e, ValueId rows) {
///     const ValueId hidden = elementwise(builder, expert_product(builder, rows, up, e), silu);
///     return expert_product(builder, hidden, down, e);
///   });
namespace insitu::ops {

/// Both are [tokens, choices].
struct Routing {
  ValueId experts;  ///< In int64.
  ValueId shares;   ///< In float32.
};

/// Chooses the `choices` highest of each token's `logits`, [tokens, experts]. Their shares are the
/// softmax over the chosen alone if `normalize`, and otherwise over all.
Routing route(Builder& builder, ValueId logits, int64_t choices, bool normalize);

/// What one expert makes of some rows [count, width]: a float32 tensor of that shape.
using Expert = std::function<ValueId(const Index& number, ValueId rows)>;

/// For each row of `x`, [tokens, width], the sum of its experts' results, weighed by their shares.
/// Each expert that was chosen runs once, on all of its rows.
ValueId mixture(Builder& builder, ValueId x, const Routing& routing, int64_t experts,
                const Expert& expert);

/// In float32, `rows` times the transpose of one matrix of `weights`, [experts, columns, depth],
/// plus that expert's row of `bias`. The weights are a constant, or are dequantised from constants
/// element by element, as those of any other product may be.
ValueId expert_product(Builder& builder, ValueId rows, ValueId weights, const Index& number,
                       std::optional<ValueId> bias = {});

}  // namespace insitu::ops
