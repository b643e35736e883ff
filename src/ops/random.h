#pragma once

#include <optional>

#include "graph/builder.h"

/// Counter-based random numbers: an element is SplitMix64 of a key and its row-major position.
/// Given its key, each operator is pure like any other, so it may be fused or computed twice.
namespace insitu::ops {

/// What tells one node's numbers from another's.
struct Stream {
  /// Where the node stands in the model, with the trip of each loop around it. Never empty.
  Indices path;
  /// With a seed of its own, a node's numbers depend on the count of its model's calls and not on
  /// the process's seed. Nodes of one graph that have equal seeds agree.
  std::optional<uint64_t> seed;
};

/// A uint64 scalar that differs from call to call and from stream to stream.
ValueId random_key(Builder& builder, const Stream& stream);

ValueId random_uniform(Builder& builder, ValueId key, const TensorType& type, double low,
                       double high);
ValueId random_normal(Builder& builder, ValueId key, const TensorType& type, double mean,
                      double deviation);
/// Each element is true with the probability that `chance` gives for it.
ValueId bernoulli(Builder& builder, ValueId key, const Indices& shape,
                  const std::function<Scalar(const Indices&)>& chance);
/// For each row of a matrix, `count` int64 columns, drawn with the probabilities of its softmax.
ValueId multinomial(Builder& builder, ValueId key, ValueId logits, const Index& count);

}  // namespace insitu::ops
