#include "ops/movement.h"

#include <algorithm>

namespace insitu::ops {
namespace {

/// The tensor of this shape whose element i is x[source(i)].
ValueId rearrange(Builder& builder, ValueId x, const Indices& shape,
                  const std::function<Indices(const Indices&)>& source) {
  return builder.compute(shape, [&](const Indices& i) { return builder.at(x, source(i)); });
}

Indices with_leading_ones(const Indices& list, size_t length) {
  return joined(Indices(length - std::min(length, list.size()), 1), list);
}

/// Fills in a -1, and requires that the count of elements stay the same.
Indices complete_shape(Builder& builder, const Indices& from, Indices shape) {
  const std::string message =
      fmt::format("cannot reshape {} to {}", to_string(from), to_string(shape));
  const Index total = product(from);
  const auto open = std::find(shape.begin(), shape.end(), -1);
  if (open != shape.end()) {
    *open = 1;
    if (std::count(shape.begin(), shape.end(), -1) > 0)
      builder.fail("{}: only one size may be -1", message);
    const Index rest = product(shape);
    if (rest == 0) builder.fail("{}: beside a size of 0, the -1 could be anything", message);
    require_sizes(builder, shape);
    *open = exact_div(total, rest).value_or(floor_div(total, rest));
  }
  require_sizes(builder, shape);
  builder.require_equal(total, product(shape), message + ", as the counts of elements differ");
  return shape;
}

/// Where the element `indices` of a reshape was. Each run of dimensions that has the same count of
/// elements on both sides is mapped on its own, which keeps the index simple.
Indices reshaped_source(const Indices& indices, const Indices& shape, const Indices& from) {
  Indices source;
  size_t first = 0;
  const auto map_run = [&](size_t last, size_t from_last) {
    const Index position = linearize(sublist(indices, first, last), sublist(shape, first, last));
    source = joined(source, delinearize(position, sublist(from, source.size(), from_last)));
    first = last;
  };
  for (size_t last = 1; last < shape.size(); ++last) {
    const Index count = product(sublist(shape, first, last));
    Index from_count = 1;
    for (size_t d = source.size(); d + 1 < from.size(); ++d) {
      from_count = from_count * from[d];
      if (from_count != count) continue;
      map_run(last, d + 1);
      break;
    }
  }
  map_run(shape.size(), from.size());
  return source;
}

/// Whether a tiled dimension has so few elements inside it that a vector would span its steps.
bool has_short_runs(const Indices& from, const Indices& copies) {
  constexpr int64_t kShortRun = 16;
  for (size_t d = from.size(); d-- > 0;) {
    if (copies[d] == 1 || from[d] == 1) continue;
    return provably_less(product(sublist(from, d + 1, from.size())), kShortRun);
  }
  return false;
}

}  // namespace

ValueId copy(Builder& builder, ValueId x) {
  return rearrange(builder, x, builder.shape(x), std::identity());
}

ValueId reshape(Builder& builder, ValueId x, Indices shape) {
  const Indices& from = builder.shape(x);
  shape = complete_shape(builder, from, std::move(shape));
  if (product(shape) == 0 || product(from) == 0) {
    return builder.compute(shape, [&](const Indices&) { return integer(builder.dtype(x), 0); });
  }
  return rearrange(builder, x, shape,
                   [&](const Indices& i) { return reshaped_source(i, shape, from); });
}

ValueId flatten(Builder& builder, ValueId x) {
  return reshape(builder, x, {builder.type(x).element_count()});
}

ValueId permute(Builder& builder, ValueId x, const Axes& order) {
  if (order.size() != builder.rank(x)) {
    builder.fail("the order names {} axes, but the operand has {}", order.size(), builder.rank(x));
  }
  const std::vector<size_t> axes = resolve_axes(builder, order, order.size());
  Indices shape;
  for (const size_t axis : axes) shape.push_back(builder.shape(x)[axis]);
  return rearrange(builder, x, shape, [&](const Indices& i) {
    Indices source(i.size());
    for (size_t d = 0; d < i.size(); ++d) source[axes[d]] = i[d];
    return source;
  });
}

ValueId expand_dims(Builder& builder, ValueId x, const Axes& axes) {
  const std::vector<bool> added = mark_axes(builder, axes, builder.rank(x) + axes.size());
  return rearrange(builder, x, interleaved(builder.shape(x), Indices(axes.size(), 1), added),
                   [&](const Indices& i) { return picked(i, added, false); });
}

ValueId squeeze(Builder& builder, ValueId x, const std::optional<Axes>& axes) {
  const Indices& shape = builder.shape(x);
  std::vector<bool> dropped = mark_axes(builder, axes.value_or(Axes()), shape.size());
  for (size_t d = 0; d < shape.size(); ++d) {
    if (dropped[d])
      builder.require_equal(shape[d], 1, fmt::format("cannot squeeze dimension {}", d));
    if (axes) continue;
    dropped[d] = shape[d] == 1;
    if (shape[d].is_constant()) continue;
    builder.require({.relation = Require::Relation::AtMost,
                     .left = 1,
                     .right = max(shape[d] - 1, 1 - shape[d]),
                     .message = "with no axes given, a symbolic dimension was taken not to be 1",
                     .assumed = true});
  }
  return rearrange(builder, x, picked(shape, dropped, false), [&](const Indices& i) {
    return interleaved(i, Indices(shape.size() - i.size(), 0), dropped);
  });
}

ValueId broadcast_to(Builder& builder, ValueId x, const Indices& shape) {
  require_sizes(builder, shape);
  require_broadcast(builder, builder.shape(x), shape);
  return builder.compute(shape, [&](const Indices& i) { return broadcast_at(builder, x, i); });
}

ValueId flip(Builder& builder, ValueId x, const Axes& axes) {
  const Indices& shape = builder.shape(x);
  return rearrange(builder, x, shape, [&](Indices i) {
    for (const size_t d : resolve_axes(builder, axes, shape.size())) i[d] = shape[d] - 1 - i[d];
    return i;
  });
}

ValueId tile(Builder& builder, ValueId x, const Indices& counts) {
  const Indices from = with_leading_ones(builder.shape(x), counts.size());
  const Indices copies = with_leading_ones(counts, from.size());
  Indices shape;
  for (size_t d = 0; d < from.size(); ++d) {
    builder.require_at_most(0, copies[d], "a count of copies is negative");
    shape.push_back(from[d] * copies[d]);
  }
  if (has_short_runs(from, copies)) {
    // With an axis for the copies beside each of the input's, no index needs a remainder.
    Piece piece;
    Indices source;
    for (size_t d = 0; d < from.size(); ++d) {
      const Index which = Index::axis(copies[d]);
      source.push_back(Index::axis(from[d]));
      piece.axes.insert(piece.axes.end(), {which, source[d]});
      piece.write.push_back(which * from[d] + source[d]);
    }
    piece.body = builder.at(x, sublist(source, from.size() - builder.rank(x), from.size()));
    return builder.assemble({builder.dtype(x), shape}, {piece});
  }
  return rearrange(builder, x, shape, [&](Indices i) {
    for (size_t d = 0; d < i.size(); ++d) {
      if (copies[d] != 1 && from[d] != 0) i[d] = mod(i[d], from[d]);
    }
    return sublist(i, i.size() - builder.rank(x), i.size());
  });
}

ValueId repeat(Builder& builder, ValueId x, const Index& count, int64_t axis) {
  const Indices& from = builder.shape(x);
  const size_t d = resolve_axis(builder, axis, from.size());
  builder.require_at_most(0, count, "the count of copies is negative");
  return rearrange(builder, x, replaced(from, d, from[d] * count),
                   [&](const Indices& i) { return replaced(i, d, floor_div(i[d], count)); });
}

ValueId view_bytes(Builder& builder, ValueId x, const TensorType& type, const Index& byte_offset) {
  require_sizes(builder, type.shape);
  builder.require_at_most(0, byte_offset, "the byte offset is negative");
  builder.require_at_most(byte_offset + type.byte_count(), builder.type(x).byte_count(),
                          "the view ends past its source's last byte");
  return builder.compute(type.shape, [&](const Indices& i) {
    return builder.bytes_at(x, type.dtype,
                            byte_offset + linearize(i, type.shape) * size_of(type.dtype));
  });
}

}  // namespace insitu::ops
