#include "ops/shape.h"

#include <algorithm>
#include <numeric>

namespace insitu::ops {
namespace {

/// Zero for a constant, one for a bare size.
size_t complexity(const Index& index) {
  size_t total = !index.is_constant() && index.constant_term() != 0 ? 1 : 0;
  for (const Term& term : index.terms()) {
    for (const Atom& atom : term.atoms) {
      total +=
          atom->kind == AtomKind::Size ? 1 : 2 + complexity(atom->left) + complexity(atom->right);
    }
  }
  return total;
}

const Index& simpler(const Index& a, const Index& b) {
  return complexity(b) < complexity(a) ? b : a;
}

/// A dimension such as min(n, 1), which x[0:1] has, stretches as 1 does.
bool stretches(const Index& size) {
  return size.is_constant() ? size == 1 : provably_at_most(size, 1);
}

void assume_equal(Builder& builder, const Index& a, const Index& b, std::string message) {
  builder.require({Require::Relation::Equal, a, b, std::move(message), true});
}

}  // namespace

size_t resolve_axis(const Builder& builder, int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count)
    builder.fail("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + count : axis;
}

std::vector<size_t> resolve_axes(const Builder& builder, const Axes& axes, size_t rank) {
  std::vector<size_t> resolved;
  for (const int64_t axis : axes) {
    const size_t position = resolve_axis(builder, axis, rank);
    if (std::count(resolved.begin(), resolved.end(), position) > 0) {
      builder.fail("axis {} is named twice", position);
    }
    resolved.push_back(position);
  }
  return resolved;
}

std::vector<bool> mark_axes(const Builder& builder, const Axes& axes, size_t rank) {
  std::vector<bool> marked(rank);
  for (const size_t axis : resolve_axes(builder, axes, rank)) marked[axis] = true;
  return marked;
}

Axes axes_from(size_t first, size_t rank) {
  Axes axes(rank - std::min(first, rank));
  std::iota(axes.begin(), axes.end(), static_cast<int64_t>(first));
  return axes;
}

Indices broadcast_shapes(Builder& builder, const Indices& a, const Indices& b) {
  Indices result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Index& left = a[a.size() - back];
    const Index& right = b[b.size() - back];
    const size_t d = result.size() - back;
    result[d] = left == 1 ? right : left;
    if (left == right || left == 1 || right == 1) continue;
    std::string message = fmt::format("the shapes {} and {} do not broadcast in dimension {}",
                                      to_string(a), to_string(b), d);
    if (stretches(left) != stretches(right)) {
      assume_equal(builder, stretches(left) ? left : right, 1, std::move(message));
      result[d] = stretches(left) ? right : left;
    } else {
      assume_equal(builder, left, right, std::move(message));
      result[d] = simpler(left, right);
    }
  }
  return result;
}

void require_broadcast(Builder& builder, const Indices& from, const Indices& to) {
  const auto message = [&] {
    return fmt::format("the shape {} does not broadcast to {}", to_string(from), to_string(to));
  };
  if (from.size() > to.size()) throw builder.error(message());
  for (size_t i = 0; i < from.size(); ++i) {
    const size_t d = to.size() - from.size() + i;
    if (from[i] == 1 || from[i] == to[d]) continue;
    assume_equal(builder, from[i], stretches(from[i]) ? 1 : to[d],
                 fmt::format("{} in dimension {}", message(), d));
  }
}

Indices broadcast_indices(const Indices& shape, const Indices& indices) {
  ensure(shape.size() <= indices.size(), "broadcasting keeps every dimension");
  Indices own = sublist(indices, indices.size() - shape.size(), indices.size());
  for (size_t d = 0; d < own.size(); ++d) {
    const bool fits = own[d].is_axis() && own[d].extent() == shape[d];
    if (!fits && stretches(shape[d])) own[d] = 0;
  }
  return own;
}

Scalar broadcast_at(const Builder& builder, ValueId x, const Indices& indices) {
  return builder.at(x, broadcast_indices(builder.shape(x), indices));
}

Index same_size(Builder& builder, const Index& a, const Index& b, std::string_view what) {
  if (a != b) builder.require_equal(a, b, fmt::format("{} must be equal", what));
  return simpler(a, b);
}

void require_rank(const Builder& builder, ValueId x, size_t rank, std::string_view what) {
  if (builder.rank(x) == rank) return;
  builder.fail("{} must have rank {}, but is {}", what, rank, to_string(builder.type(x)));
}

void require_min_rank(const Builder& builder, ValueId x, size_t rank, std::string_view what) {
  if (builder.rank(x) >= rank) return;
  builder.fail("{} must have rank {} or more, but is {}", what, rank, to_string(builder.type(x)));
}

void require_same_dtype(const Builder& builder, const ValueIds& values) {
  for (const ValueId value : values) {
    if (builder.dtype(value) == builder.dtype(values[0])) continue;
    builder.fail("the operands must have one dtype, but are {} and {}",
                 to_string(builder.dtype(values[0])), to_string(builder.dtype(value)));
  }
}

void require_float(const Builder& builder, ValueId x) {
  if (is_float(builder.dtype(x))) return;
  builder.fail("the operand must be a float, but is {}", to_string(builder.dtype(x)));
}

void require_sizes(Builder& builder, const Indices& shape) {
  for (const Index& size : shape) {
    if (provably_nonnegative(size)) continue;
    builder.require_at_most(0, size,
                            fmt::format("the shape {} has a negative size", to_string(shape)));
  }
}

Indices replaced(Indices list, size_t position, const Index& entry) {
  list.at(position) = entry;
  return list;
}

Indices inserted(Indices list, size_t position, const Index& entry) {
  list.insert(list.begin() + static_cast<ptrdiff_t>(position), entry);
  return list;
}

Indices removed(Indices list, size_t position) {
  list.erase(list.begin() + static_cast<ptrdiff_t>(position));
  return list;
}

Indices sublist(const Indices& list, size_t first, size_t last) {
  ensure(first <= last && last <= list.size(), "a sublist lies within its list");
  return {list.begin() + static_cast<ptrdiff_t>(first),
          list.begin() + static_cast<ptrdiff_t>(last)};
}

Indices joined(Indices first, const Indices& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Indices picked(const Indices& list, const std::vector<bool>& marks, bool mark) {
  Indices result;
  for (size_t i = 0; i < list.size(); ++i) {
    if (marks[i] == mark) result.push_back(list[i]);
  }
  return result;
}

Indices interleaved(const Indices& unmarked, const Indices& marked,
                    const std::vector<bool>& marks) {
  Indices result;
  auto next_unmarked = unmarked.begin();
  auto next_marked = marked.begin();
  for (const bool mark : marks) result.push_back(mark ? *next_marked++ : *next_unmarked++);
  return result;
}

}  // namespace insitu::ops
