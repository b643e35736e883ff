#include "ops/grid_sample.h"

#include "ops/formulas.h"
#include "ops/movement.h"
#include "ops/shape.h"

namespace insitu::ops {
namespace {

/// Each element reads every combination of taps, so its expression grows with a power of this.
constexpr size_t kMaxSampledRank = 4;

/// One pixel along one axis. `position` is always in range; `inside` says whether it counts.
struct PixelTap {
  Scalar position;
  Scalar weight;
  Scalar inside;
};
using PixelTaps = std::vector<PixelTap>;

Scalar reflected_position(const Scalar& position, const Index& size, bool align_corners) {
  const Scalar period = index_value(align_corners ? size * 2 - 2 : size * 2);
  const Scalar phase = floor_mod(position, period);
  return min(phase, period - phase - index_value(align_corners ? 0 : 1));
}

/// The pixels around the float `position`.
PixelTaps pixel_taps(const Scalar& position, const Index& size, const GridSample& options) {
  const auto tap = [&](const Scalar& pixel, const Scalar& weight) -> PixelTap {
    const Scalar whole = cast(DType::I64, pixel);
    if (options.outside == Outside::Reflection) {
      return {reflected_position(whole, size, options.align_corners), weight};
    }
    const Scalar clamped = clamp_position(whole, size);
    return {clamped, weight, options.outside == Outside::Zeros ? equal(clamped, whole) : Scalar()};
  };
  if (options.interpolation == Interpolation::Nearest) {
    return {tap(unary(ScalarOp::Round, position), {})};
  }
  const int reach = options.interpolation == Interpolation::Cubic ? 2 : 1;
  const Scalar below = unary(ScalarOp::Floor, position);
  PixelTaps taps;
  for (int step = 1 - reach; step <= reach; ++step) {
    const Scalar distance = like(below, step) - (position - below);
    taps.push_back(
        tap(below + like(below, step), interpolation_weight(options.interpolation, distance)));
  }
  return taps;
}

/// Adds up the weighted pixels of the map at `at`, which the remaining axes are appended to.
Scalar combine_taps(const Builder& builder, ValueId x, const Indices& at,
                    const std::vector<PixelTaps>& taps) {
  if (at.size() == builder.rank(x)) return builder.at(x, at);
  Scalar total;
  for (const PixelTap& tap : taps[at.size() - 2]) {
    Scalar term = lookup(tap.position, builder.shape(x)[at.size()], [&](const Index& pixel) {
      return combine_taps(builder, x, joined(at, {pixel}), taps);
    });
    if (tap.weight) term = cast(tap.weight.dtype(), term) * tap.weight;
    if (tap.inside) term = select(tap.inside, term, like(term, 0));
    total = total ? total + term : term;
  }
  return total;
}

size_t sampled_rank(const Builder& builder, ValueId x) {
  require_min_rank(builder, x, 3, "the input");
  const size_t rank = builder.rank(x) - 2;
  if (rank > kMaxSampledRank) {
    builder.fail(ErrorCode::Unsupported, "more than {} spatial dimensions are not supported",
                 kMaxSampledRank);
  }
  return rank;
}

}  // namespace

ValueId grid_sample(Builder& builder, ValueId x, ValueId grid, const GridSample& options) {
  const size_t rank = sampled_rank(builder, x);
  require_float(builder, grid);
  require_rank(builder, grid, rank + 2, "the grid");
  const Indices& shape = builder.shape(x);
  const Indices& points = builder.shape(grid);
  same_size(builder, points.back(), static_cast<int64_t>(rank), "a grid's point and the rank");
  const Index batch = same_size(builder, shape[0], points[0], "the batch sizes");
  const DType dtype = builder.dtype(x);
  return builder.compute(
      joined({batch, shape[1]}, sublist(points, 1, rank + 1)), [&](const Indices& i) {
        std::vector<PixelTaps> taps;
        for (size_t d = 0; d < rank; ++d) {
          const Indices entry = joined(removed(i, 1), {static_cast<int64_t>(rank - 1 - d)});
          Scalar unit = widen(builder.at(grid, entry));
          unit = (dtype == DType::F64 ? cast(dtype, unit + like(unit, 1)) : unit + like(unit, 1));
          const Scalar doubled = options.align_corners
                                     ? unit * size_like(unit, shape[d + 2] - 1)
                                     : unit * size_like(unit, shape[d + 2]) - like(unit, 1);
          taps.push_back(pixel_taps(doubled * like(unit, 0.5), shape[d + 2], options));
        }
        return cast(dtype, combine_taps(builder, x, {i[0], i[1]}, taps));
      });
}

ValueId affine_grid(Builder& builder, ValueId theta, const Indices& sizes, bool align_corners) {
  require_float(builder, theta);
  require_rank(builder, theta, 3, "theta");
  const Indices& shape = builder.shape(theta);
  const int64_t rank = std::ssize(sizes);
  same_size(builder, shape[1], rank, "theta's rows and the rank");
  same_size(builder, shape[2], rank + 1, "theta's columns and the rank, plus one,");
  return builder.compute(joined(inserted(sizes, 0, shape[0]), {rank}), [&](const Indices& i) {
    const auto entry = [&](int64_t column) {
      return cast(DType::F64, builder.at(theta, {i[0], i.back(), column}));
    };
    Scalar sum = entry(rank);
    for (int64_t d = 0; d < rank; ++d) {
      const Scalar steps = size_like(sum, align_corners ? max(sizes[d] - 1, 1) : sizes[d]);
      // A lone element cannot lie on both corners. ONNX Runtime puts it on the last.
      const Index first = align_corners ? max(2 - sizes[d], 0) * 2 : 1;
      const Scalar doubled = size_like(sum, i[d + 1] * 2 + first);
      sum = sum + entry(rank - 1 - d) * (doubled / steps - like(sum, 1));
    }
    return cast(builder.dtype(theta), sum);
  });
}

ValueId deformable_convolution(Builder& builder, ValueId x, ValueId weight, ValueId offsets,
                               std::optional<ValueId> mask, const Convolution& options,
                               int64_t offset_groups) {
  const size_t rank = sampled_rank(builder, x);
  require_float(builder, x);
  require_same_dtype(builder, {x, weight, offsets, mask.value_or(x)});
  require_rank(builder, weight, rank + 2, "the weight");
  const Indices& shape = builder.shape(x);
  const Indices kernel = sublist(builder.shape(weight), 2, rank + 2);
  const Index area = product(kernel);
  const Window window = complete(builder, options.window, rank);
  const Indices outputs = window_counts(builder, sublist(shape, 2, rank + 2), kernel, window);
  const auto components = static_cast<int64_t>(rank);
  offsets = broadcast_to(builder, offsets,
                         joined({shape[0], area * offset_groups * components}, outputs));
  if (mask) mask = broadcast_to(builder, *mask, joined({shape[0], area * offset_groups}, outputs));
  builder.require_equal(mod(shape[1], offset_groups), 0, "the offset groups must be equal");

  // With each tap as a channel of its own, what is left is a pointwise convolution.
  const ValueId columns =
      builder.compute(joined({shape[0], shape[1], area}, outputs), [&](const Indices& i) {
        const Indices output = sublist(i, 3, i.size());
        const Index slot = floor_div(i[1], floor_div(shape[1], offset_groups)) * area + i[2];
        const Indices regular = window_position(window, output, delinearize(i[2], kernel));
        std::vector<PixelTaps> taps;
        for (int64_t d = 0; d < components; ++d) {
          const Scalar offset =
              widen(builder.at(offsets, joined({i[0], slot * components + d}, output)));
          const Scalar position = offset + size_like(offset, regular[d] - window.pad_before[d]);
          taps.push_back(pixel_taps(position, shape[d + 2], {}));
        }
        const Scalar value = cast(builder.dtype(x), combine_taps(builder, x, {i[0], i[1]}, taps));
        return mask ? value * builder.at(*mask, joined({i[0], slot}, output)) : value;
      });
  const Indices& filters = builder.shape(weight);
  return convolution(
      builder, reshape(builder, columns, joined({shape[0], shape[1] * area}, outputs)),
      reshape(builder, weight, joined({filters[0], filters[1] * area}, Indices(rank, 1))),
      {.groups = options.groups});
}

}  // namespace insitu::ops
