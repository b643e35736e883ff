#pragma once

#include <string_view>
#include <vector>

#include "graph/builder.h"

/// The operators. Each is a shape rule and one or more kernels, and gives a fresh value.
///
/// An axis or an index that is negative counts from the end. A fault in the arguments throws Error
/// through Builder::fail, or is checked at each call if it depends on a symbolic size.
namespace insitu::ops {

using Axes = std::vector<int64_t>;

/// `axis` as a position in [0, rank).
size_t resolve_axis(const Builder& builder, int64_t axis, size_t rank);
/// In the order given. An axis that is named twice is an error.
std::vector<size_t> resolve_axes(const Builder& builder, const Axes& axes, size_t rank);
/// For each dimension, whether it is one of `axes`.
std::vector<bool> mark_axes(const Builder& builder, const Axes& axes, size_t rank);
/// first, first + 1, ..., rank - 1.
Axes axes_from(size_t first, size_t rank);

/// The shape that both stretch to, by NumPy's rule. A symbolic dimension is taken not to be 1.
Indices broadcast_shapes(Builder& builder, const Indices& a, const Indices& b);
/// Fails unless `from` stretches to `to`.
void require_broadcast(Builder& builder, const Indices& from, const Indices& to);
/// Where in a tensor of this shape broadcasting finds the element for `indices`.
Indices broadcast_indices(const Indices& shape, const Indices& indices);
/// The element of `x` that broadcasting puts at `indices`.
Scalar broadcast_at(const Builder& builder, ValueId x, const Indices& indices);

/// Requires that two dimensions be equal, and gives the simpler. `what` names them in the error.
Index same_size(Builder& builder, const Index& a, const Index& b, std::string_view what);
void require_rank(const Builder& builder, ValueId x, size_t rank, std::string_view what);
void require_min_rank(const Builder& builder, ValueId x, size_t rank, std::string_view what);
void require_same_dtype(const Builder& builder, const ValueIds& values);
void require_float(const Builder& builder, ValueId x);
/// Requires that no dimension be negative.
void require_sizes(Builder& builder, const Indices& shape);

/// Copies of a list with one entry changed.
Indices replaced(Indices list, size_t position, const Index& entry);
Indices inserted(Indices list, size_t position, const Index& entry);
Indices removed(Indices list, size_t position);
/// Entries [first, last).
Indices sublist(const Indices& list, size_t first, size_t last);
Indices joined(Indices first, const Indices& second);
/// The entries whose mark is `mark`, and the inverse.
Indices picked(const Indices& list, const std::vector<bool>& marks, bool mark);
Indices interleaved(const Indices& unmarked, const Indices& marked, const std::vector<bool>& marks);

}  // namespace insitu::ops
