// The movement operators that put a tensor inside a larger one.

#include "ops/movement.h"

namespace insitu::ops {
namespace {

/// The shape that the parts share. The dimension `free` may differ, and is the first part's.
Indices shared_shape(Builder& builder, const ValueIds& parts, std::optional<size_t> free) {
  require_same_dtype(builder, parts);
  Indices shape = builder.shape(parts[0]);
  for (const ValueId part : parts) {
    require_rank(builder, part, shape.size(), "each operand");
    for (size_t d = 0; d < shape.size(); ++d) {
      const Index& size = builder.shape(part)[d];
      if (d == free || size == shape[d]) continue;
      shape[d] =
          same_size(builder, shape[d], size, fmt::format("the operands' sizes in dimension {}", d));
    }
  }
  return shape;
}

/// One dimension of a pad: `kept` elements from `skipped` on, between two borders.
struct PaddedSize {
  Index before;
  Index skipped;
  Index kept;
  Index after;

  Index total() const { return before + kept + after; }
};

/// The interior, and borders that do not overlap it or each other.
std::vector<Piece> constant_pad_pieces(const Builder& builder, ValueId x,
                                       const std::vector<PaddedSize>& sizes, const Scalar& fill) {
  Indices starts(sizes.size());
  Indices extents;
  for (const PaddedSize& size : sizes) extents.push_back(size.total());
  const auto box = [&](size_t d, const Index& start, const Index& extent) {
    Piece piece{.axes = make_axes(replaced(extents, d, extent)), .body = fill};
    for (size_t k = 0; k < sizes.size(); ++k) {
      piece.write.push_back(piece.axes[k] + (k == d ? start : starts[k]));
    }
    return piece;
  };
  std::vector<Piece> borders;
  for (size_t d = 0; d < sizes.size(); ++d) {
    borders.push_back(box(d, 0, sizes[d].before));
    borders.push_back(box(d, sizes[d].before + sizes[d].kept, sizes[d].after));
    starts[d] = sizes[d].before;
    extents[d] = sizes[d].kept;
  }
  Piece interior{.axes = make_axes(extents)};
  Indices source;
  for (size_t d = 0; d < sizes.size(); ++d) {
    interior.write.push_back(interior.axes[d] + starts[d]);
    source.push_back(interior.axes[d] + sizes[d].skipped);
  }
  interior.body = builder.at(x, source);
  borders.insert(borders.begin(), interior);
  return borders;
}

/// Which of the kept elements shows at `position`, which counts from the first of them.
Index fold_into_range(const Index& position, const PaddedSize& size, PadMode mode) {
  const Index last = size.kept - 1;
  if (mode == PadMode::Edge) return min(max(position, 0), last);
  if (mode == PadMode::Wrap) return mod(position, size.kept);
  if (provably_at_most(max(size.before, size.after), last)) {
    return min(max(position, -position), last * 2 - position);
  }
  const Index period = max(last * 2, 1);
  const Index phase = mod(position, period);
  return min(phase, period - phase);
}

}  // namespace

ValueId concat(Builder& builder, const ValueIds& parts, int64_t axis) {
  if (parts.empty()) builder.fail("there is nothing to join");
  const size_t d = resolve_axis(builder, axis, builder.rank(parts[0]));
  const Indices shape = shared_shape(builder, parts, d);
  std::vector<Piece> pieces;
  Index start;
  for (const ValueId part : parts) {
    const Index& size = builder.shape(part)[d];
    const Indices axes = make_axes(replaced(shape, d, size));
    pieces.push_back({axes, replaced(axes, d, start + axes[d]), builder.at(part, axes)});
    start = start + size;
  }
  return builder.assemble({builder.dtype(parts[0]), replaced(shape, d, start)}, std::move(pieces));
}

ValueId stack(Builder& builder, const ValueIds& parts, int64_t axis) {
  if (parts.empty()) builder.fail("there is nothing to join");
  const size_t d = resolve_axis(builder, axis, builder.rank(parts[0]) + 1);
  const Indices shape = shared_shape(builder, parts, std::nullopt);
  std::vector<Piece> pieces;
  for (const ValueId part : parts) {
    const Indices axes = make_axes(shape);
    pieces.push_back({axes, inserted(axes, d, std::ssize(pieces)), builder.at(part, axes)});
  }
  return builder.assemble({builder.dtype(parts[0]), inserted(shape, d, std::ssize(parts))},
                          std::move(pieces));
}

ValueId pad(Builder& builder, ValueId x, const Padding& padding) {
  const Indices& from = builder.shape(x);
  if (padding.before.size() != from.size() || padding.after.size() != from.size()) {
    builder.fail("{} dimensions need {} amounts of padding, not {}", from.size(), 2 * from.size(),
                 padding.before.size() + padding.after.size());
  }
  std::vector<PaddedSize> sizes;
  Indices shape;
  for (size_t d = 0; d < from.size(); ++d) {
    const Index skipped = max(-padding.before[d], 0);
    const Index cut = skipped + max(-padding.after[d], 0);
    shape.push_back(from[d] + padding.before[d] + padding.after[d]);
    // A cut may reach into the other side's fill. That is rare, so symbolic sizes assume not.
    const bool has_fill = padding.mode == PadMode::Constant &&
                          !provably_at_most(max(padding.before[d], padding.after[d]), 0);
    const std::string too_much = fmt::format("the padding cuts too much from dimension {}", d);
    if (has_fill && provably_less(from[d], cut)) {
      builder.require_at_most(0, shape[d], too_much);
      sizes.push_back({shape[d], 0, 0, 0});
      continue;
    }
    builder.require({Require::Relation::AtMost, cut, from[d], too_much, has_fill});
    sizes.push_back({max(padding.before[d], 0), skipped, from[d] - cut, max(padding.after[d], 0)});
  }
  const DType dtype = builder.dtype(x);
  if (padding.mode == PadMode::Constant) {
    const Scalar fill = padding.fill ? cast(dtype, padding.fill) : integer(dtype, 0);
    return builder.assemble({dtype, shape}, constant_pad_pieces(builder, x, sizes, fill));
  }
  return builder.compute(shape, [&](Indices i) {
    for (size_t d = 0; d < i.size(); ++d) {
      const PaddedSize& size = sizes[d];
      if (size.total() != size.kept) {
        builder.require_at_most(min(size.before + size.after, 1), size.kept,
                                fmt::format("dimension {} has no element to pad with", d));
        i[d] = fold_into_range(i[d] - size.before, size, padding.mode);
      }
      i[d] = i[d] + size.skipped;
    }
    return builder.at(x, i);
  });
}

}  // namespace insitu::ops
