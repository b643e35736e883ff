#include "ops/indexing.h"

#include <numeric>

#include "ops/elementwise.h"
#include "ops/reduction.h"

namespace insitu::ops {
namespace {

void require_integer_indices(const Builder& builder, ValueId indices) {
  if (is_integer(builder.dtype(indices))) return;
  builder.fail("the indices must be integers, but are {}", to_string(builder.dtype(indices)));
}

/// The position that a tensor of one index stands for, if sizes and constants settle it.
std::optional<Index> fixed_position(Builder& builder, ValueId indices, const Index& size) {
  if (builder.type(indices).element_count() != 1) return std::nullopt;
  const std::optional<Indices> elements = builder.try_elements(indices);
  if (!elements) return std::nullopt;
  const Index& index = elements->front();
  const bool negative = provably_less(index, 0);
  if (!negative && !provably_nonnegative(index)) return std::nullopt;
  builder.require_at_most(negative ? -index : index + 1, size,
                          fmt::format("index {} is out of range", to_string(index)));
  return negative ? index + size : index;
}

/// The indices may be smaller than the data in every dimension but `axis`, where they are free.
void require_element_indices(Builder& builder, ValueId x, ValueId indices, size_t axis) {
  require_integer_indices(builder, indices);
  require_rank(builder, indices, builder.rank(x), "the indices");
  for (size_t d = 0; d < builder.rank(x); ++d) {
    if (d == axis) continue;
    builder.require_at_most(builder.shape(indices)[d], builder.shape(x)[d],
                            fmt::format("the indices outreach the data in dimension {}", d));
  }
}

/// The size of the last dimension of `indices`, which is at most `most`.
size_t coordinate_count(const Builder& builder, ValueId indices, size_t most) {
  require_integer_indices(builder, indices);
  require_min_rank(builder, indices, 1, "the indices");
  const Index& count = builder.shape(indices).back();
  if (!count.is_constant() || static_cast<size_t>(count.constant_term()) > most) {
    builder.fail("the last dimension of the indices must be a constant up to {}, but is {}", most,
                 to_string(count));
  }
  return count.constant_term();
}

/// Gives `expected`, with the simpler size wherever the two are spelt differently.
Indices require_update_shape(Builder& builder, ValueId x, ValueId updates, Indices expected) {
  require_same_dtype(builder, {x, updates});
  require_rank(builder, updates, expected.size(), "the update");
  for (size_t d = 0; d < expected.size(); ++d) {
    expected[d] =
        same_size(builder, builder.shape(updates)[d], expected[d],
                  fmt::format("the sizes of the update and its target in dimension {}", d));
  }
  return expected;
}

/// A copy of `x`, over which `piece` then writes.
ValueId overwrite(Builder& builder, ValueId x, Piece piece, Combiner combiner = {}) {
  const TensorType& type = builder.type(x);
  if (combiner) {
    const Scalar old = load(Source::result(), type.dtype, piece.write);
    piece.body = binary(for_dtype(*combiner, type.dtype), old, piece.body);
  }
  const Indices axes = make_axes(type.shape);
  return builder.assemble(type, {{axes, axes, builder.at(x, axes)}, std::move(piece)});
}

}  // namespace

Scalar from_end(const Scalar& index, const Index& size) {
  Scalar position = cast(DType::I64, index);
  if (is_unsigned_integer(index.dtype())) return position;
  // One that is too far back stays as it is, for the error to show.
  const Scalar wraps = less(position, index_value(0)) & less_equal(index_value(-size), position);
  return select(wraps, position + index_value(size), position);
}

ValueId take(Builder& builder, ValueId x, ValueId indices, int64_t axis) {
  require_integer_indices(builder, indices);
  const Indices& from = builder.shape(x);
  const size_t d = resolve_axis(builder, axis, from.size());
  const size_t end = d + builder.rank(indices);
  const Indices shape = joined(joined(sublist(from, 0, d), builder.shape(indices)),
                               sublist(from, d + 1, from.size()));
  const std::optional<Index> fixed = fixed_position(builder, indices, from[d]);
  return builder.compute(shape, [&](const Indices& i) {
    const Indices others = joined(sublist(i, 0, d), sublist(i, end, i.size()));
    const auto element = [&](const Index& k) { return builder.at(x, inserted(others, d, k)); };
    if (fixed) return element(*fixed);
    return lookup(from_end(builder.at(indices, sublist(i, d, end)), from[d]), from[d], element);
  });
}

ValueId gather_elements(Builder& builder, ValueId x, ValueId indices, int64_t axis) {
  const size_t d = resolve_axis(builder, axis, builder.rank(x));
  require_element_indices(builder, x, indices, d);
  const Index& size = builder.shape(x)[d];
  return builder.compute(builder.shape(indices), [&](const Indices& i) {
    return lookup(from_end(builder.at(indices, i), size), size,
                  [&](const Index& k) { return builder.at(x, replaced(i, d, k)); });
  });
}

Scalar look_up_all(const std::vector<Scalar>& indices, const Indices& sizes,
                   const std::function<Scalar(const Indices&)>& body) {
  const std::function<Scalar(const Indices&)> descend = [&](const Indices& found) {
    const size_t next = found.size();
    if (next == indices.size()) return body(found);
    return lookup(from_end(indices[next], sizes[next]), sizes[next],
                  [&](const Index& k) { return descend(joined(found, {k})); });
  };
  return descend({});
}

ValueId gather_nd(Builder& builder, ValueId x, ValueId indices, int64_t batch_dims) {
  const Indices& from = builder.shape(x);
  const auto batch = static_cast<size_t>(batch_dims);
  if (batch >= builder.rank(indices) || batch > from.size()) {
    builder.fail("{} batch dimensions do not fit data of rank {} and indices of rank {}",
                 batch_dims, from.size(), builder.rank(indices));
  }
  const size_t count = coordinate_count(builder, indices, from.size() - batch);
  Indices outer = removed(builder.shape(indices), builder.rank(indices) - 1);
  for (size_t d = 0; d < batch; ++d) {
    outer[d] =
        same_size(builder, from[d], outer[d], fmt::format("the sizes of batch dimension {}", d));
  }
  return builder.compute(
      joined(outer, sublist(from, batch + count, from.size())), [&](const Indices& i) {
        Scalars coordinates;
        while (coordinates.size() < count) {
          coordinates.push_back(
              builder.at(indices, joined(sublist(i, 0, outer.size()), {std::ssize(coordinates)})));
        }
        return look_up_all(coordinates, sublist(from, batch, batch + count),
                           [&](const Indices& found) {
                             return builder.at(x, joined(joined(sublist(i, 0, batch), found),
                                                         sublist(i, outer.size(), i.size())));
                           });
      });
}

ValueId scatter_elements(Builder& builder, ValueId x, ValueId indices, ValueId updates,
                         int64_t axis, Combiner combiner) {
  const size_t d = resolve_axis(builder, axis, builder.rank(x));
  require_element_indices(builder, x, indices, d);
  const Indices axes = make_axes(require_update_shape(builder, x, updates, builder.shape(indices)));
  const Index target = Index::axis(builder.shape(x)[d]);
  return overwrite(builder, x,
                   {.axes = axes,
                    .write = replaced(axes, d, target),
                    .body = builder.at(updates, axes),
                    .lookups = {{target, from_end(builder.at(indices, axes), target.extent())}},
                    .sequential = {d}},
                   combiner);
}

ValueId scatter_nd(Builder& builder, ValueId x, ValueId indices, ValueId updates,
                   Combiner combiner) {
  const Indices& shape = builder.shape(x);
  const size_t count = coordinate_count(builder, indices, shape.size());
  const size_t outer = builder.rank(indices) - 1;
  const Indices expected =
      joined(sublist(builder.shape(indices), 0, outer), sublist(shape, count, shape.size()));
  Piece piece{.axes = make_axes(require_update_shape(builder, x, updates, expected))};
  for (size_t d = 0; d < count; ++d) {
    const Scalar index =
        builder.at(indices, joined(sublist(piece.axes, 0, outer), {static_cast<int64_t>(d)}));
    piece.write.push_back(Index::axis(shape[d]));
    piece.lookups.push_back({piece.write.back(), from_end(index, shape[d])});
  }
  piece.write = joined(piece.write, sublist(piece.axes, outer, piece.axes.size()));
  piece.body = builder.at(updates, piece.axes);
  piece.sequential.resize(outer);
  std::iota(piece.sequential.begin(), piece.sequential.end(), 0);
  return overwrite(builder, x, std::move(piece), combiner);
}

ValueId update_slice(Builder& builder, ValueId x, ValueId update,
                     const std::vector<Slice>& slices) {
  const std::vector<Span> spans = resolve_slices(builder, slices, builder.shape(x));
  Indices counts;
  for (const Span& span : spans) counts.push_back(span.count);
  Piece piece{.axes = make_axes(require_update_shape(builder, x, update, counts))};
  for (size_t d = 0; d < spans.size(); ++d) {
    piece.write.push_back(spans[d].first + piece.axes[d] * spans[d].step);
  }
  piece.body = builder.at(update, piece.axes);
  return overwrite(builder, x, std::move(piece));
}

ValueId true_positions(Builder& builder, ValueId flags) {
  require_rank(builder, flags, 1, "the condition");
  const Index& length = builder.shape(flags)[0];
  const ValueId ones = elementwise(
      builder, flags, [](const Scalar& flag) { return cast(DType::I64, cast(DType::Bool, flag)); });
  const Index count = builder.bind_size(reduce(builder, ScalarOp::Add, ones, {{0}}), length);
  const ValueId earlier = cumulative(builder, ScalarOp::Add, ones, {.exclusive = true});

  // Each position goes to the slot of the next true flag, which that flag is the last to write.
  // One spare slot takes those after the last.
  const Index position = Index::axis(length);
  const Index slot = Index::axis(count + 1);
  const ValueId slots = builder.assemble({DType::I64, {count + 1}},
                                         {{.write = {count}, .body = index_value(0)},
                                          {.axes = {position},
                                           .write = {slot},
                                           .body = index_value(position),
                                           .lookups = {{slot, builder.at(earlier, {position})}},
                                           .sequential = {0}}});
  return crop(builder, slots, {{0, count}});
}

ValueId nonzero(Builder& builder, ValueId x) {
  const Indices& shape = builder.shape(x);
  const ValueId positions = true_positions(builder, flatten(builder, x));
  const Index& count = builder.shape(positions)[0];
  const Indices strides = row_major_strides(shape);
  std::vector<Piece> rows;
  for (size_t d = 0; d < shape.size(); ++d) {
    const Index i = Index::axis(count);
    const Scalar steps = builder.at(positions, {i}) / index_value(strides[d]);
    rows.push_back(
        {{i}, {std::ssize(rows), i}, binary(ScalarOp::Rem, steps, index_value(shape[d]))});
  }
  return builder.assemble({DType::I64, {std::ssize(shape), count}}, std::move(rows));
}

ValueId compress(Builder& builder, ValueId x, ValueId condition, int64_t axis) {
  return take(builder, x, true_positions(builder, condition), axis);
}

}  // namespace insitu::ops
