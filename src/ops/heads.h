#pragma once

#include "graph/builder.h"

namespace insitu::ops {

/// From [batch, sequence, heads * depth] to [batch, heads, sequence, depth], and back.
ValueId split_heads(Builder& builder, ValueId x, const Index& heads);
ValueId merge_heads(Builder& builder, ValueId x);

/// Turns the leading pairs of each head of `x`, [batch, heads, sequence, depth], by the angles
/// whose cosines and sines are [batch, sequence, pairs]. A pair is two neighbours if `interleaved`,
/// and otherwise has one member in each half.
ValueId rotate_pairs(Builder& builder, ValueId x, ValueId cosines, ValueId sines, bool interleaved);

}  // namespace insitu::ops
