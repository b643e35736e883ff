#include "ops/regions.h"

#include "ops/creation.h"
#include "ops/formulas.h"
#include "ops/resize.h"
#include "ops/shape.h"

namespace insitu::ops {
namespace {

/// Along one side of a bin. Detectors take each box from a map on which it spans 14 to 28 pixels.
constexpr int64_t kTypicalSamples = 3;

/// One side of a box, cut into bins.
struct BoxSide {
  Scalar start;
  Scalar bin;
  Scalar samples;  ///< In each bin.
  Scalar size;     ///< Of the map.

  Scalar position(const Index& which_bin, const Index& sample) const {
    return start + size_like(bin, which_bin) * bin +
           (size_like(bin, sample) + like(bin, 0.5)) * bin / samples;
  }
  Scalar clipped(const Scalar& position) const {
    return clip(position, like(bin, 0), size - like(bin, 1));
  }
  Scalar pixel_before(const Scalar& position) const {
    return unary(ScalarOp::Floor, clipped(position));
  }
  /// A sample more than a pixel outside the map takes nothing from it.
  Scalar weight(const Scalar& position, const Scalar& pixel) const {
    const Scalar near = less_equal(like(bin, -1), position) & less_equal(position, size);
    return select(near, interpolation_weight(Interpolation::Linear, clipped(position) - pixel),
                  like(bin, 0));
  }
};

/// Along one axis, the pixels that each bin of each box reads, and their weights. All channels
/// share them, so they go into tables [box, bin, tap].
class BinTaps {
 public:
  /// `axis` is 0 for the vertical one, along which the map has `size` pixels.
  BinTaps(Builder& builder, ValueId boxes, int64_t axis, Index size, const RoiAlign& options)
      : builder_(builder),
        boxes_(boxes),
        axis_(axis),
        size_(std::move(size)),
        bins_(axis == 0 ? options.height : options.width),
        options_(options) {
    const Index& count = builder.shape(boxes)[0];
    counts_ = builder.compute({count}, [&](const Indices& i) { return tap_count(side(i[0])); });
    samples_ = options.samples > 0 ? Index(options.samples) : most_samples();
    taps_ = merges() ? samples_ + 1 : samples_ * 2;
    pixels_ = builder.compute({count, bins_, taps_}, [&](const Indices& i) {
      return clamp_position(cast(DType::I64, pixel(side(i[0]), i[1], i[2])), size_);
    });
    weights_ = builder.compute({count, bins_, taps_},
                               [&](const Indices& i) { return weight(side(i[0]), i[1], i[2]); });
  }

  Scalar has_taps(const Index& box) const {
    return less(index_value(0), builder_.at(counts_, {box}));
  }

  /// Combines the weighted `element(pixel)` of the taps of one bin.
  Scalar pool(const Index& box, const Index& bin,
              const std::function<Scalar(const Index&)>& element) const {
    const ScalarOp combiner = options_.take_max ? ScalarOp::Max : ScalarOp::Add;
    return reduce(combiner, {taps_}, [&](const Indices& k) {
      Scalar term = builder_.at(weights_, {box, bin, k[0]}) *
                    lookup(builder_.at(pixels_, {box, bin, k[0]}), size_, element);
      if (options_.samples > 0) return term;
      // A small box skips the taps that only the largest has.
      return guard(less(index_value(k[0]), builder_.at(counts_, {box})), term,
                   identity(combiner, term.dtype()));
    });
  }

 private:
  /// A sample has two taps. Adaptive samples are at most a pixel apart, so for a mean the taps of
  /// neighbours merge into one for each pixel.
  bool merges() const { return options_.samples <= 0 && !options_.take_max; }

  BoxSide side(const Index& box) const {
    const auto edge = [&](int64_t column) {
      const Scalar stored = widen(builder_.at(boxes_, {box, column}));
      return stored * like(stored, options_.spatial_scale) -
             like(stored, options_.half_pixel ? 0.5 : 0);
    };
    const Scalar start = edge(1 - axis_);
    Scalar length = edge(3 - axis_) - start;
    if (!options_.half_pixel) length = max(length, like(length, 1));
    const Scalar bin = length / size_like(length, bins_);
    return {start, bin,
            options_.samples > 0 ? size_like(bin, options_.samples) : unary(ScalarOp::Ceil, bin),
            size_like(bin, size_)};
  }

  Index most_samples() const {
    const Scalar most = reduce(ScalarOp::Max, {builder_.shape(boxes_)[0]}, [&](const Indices& box) {
      return cast(DType::I64, side(box[0]).samples);
    });
    return builder_.bind_size(full(builder_, {}, max(most, index_value(0))), {}, kTypicalSamples);
  }

  Scalar tap_count(const BoxSide& side) const {
    const Scalar samples = cast(DType::I64, side.samples);
    return samples + (merges() ? min(samples, index_value(1)) : samples);
  }

  Scalar pixel(const BoxSide& side, const Index& bin, const Index& tap) const {
    const Index sample = merges() ? Index(0) : floor_div(tap, 2);
    return side.pixel_before(side.position(bin, sample)) + size_like(side.bin, tap - sample * 2);
  }

  Scalar weight(const BoxSide& side, const Index& bin, const Index& tap) const {
    const auto from = [&](const Index& sample) {
      return side.weight(side.position(bin, sample), pixel(side, bin, tap));
    };
    if (options_.take_max) return from(floor_div(tap, 2));
    if (!merges()) return from(floor_div(tap, 2)) / side.samples;
    const Scalar sum = reduce(ScalarOp::Add, {samples_}, [&](const Indices& k) {
      return select(less(size_like(side.bin, k[0]), side.samples), from(k[0]), like(side.bin, 0));
    });
    return sum / side.samples;
  }

  Builder& builder_;
  ValueId boxes_;
  int64_t axis_;
  Index size_;
  Index bins_;
  const RoiAlign& options_;
  Index samples_;  ///< These two are the most that a bin has.
  Index taps_;
  ValueId counts_;  ///< Of the taps that each box's bins use.
  ValueId pixels_;
  ValueId weights_;
};

}  // namespace

ValueId roi_align(Builder& builder, ValueId x, ValueId boxes, ValueId images,
                  const RoiAlign& options) {
  require_float(builder, x);
  require_same_dtype(builder, {x, boxes});
  require_rank(builder, x, 4, "the input");
  require_rank(builder, boxes, 2, "the boxes");
  require_rank(builder, images, 1, "the batch indices");
  same_size(builder, builder.shape(boxes)[1], 4, "a box and its four numbers");
  const Index count =
      same_size(builder, builder.shape(boxes)[0], builder.shape(images)[0], "the counts of boxes");
  const Indices& shape = builder.shape(x);
  const BinTaps rows(builder, boxes, 0, shape[2], options);
  const BinTaps columns(builder, boxes, 1, shape[3], options);
  return builder.compute({count, shape[1], options.height, options.width}, [&](const Indices& i) {
    const Scalar pooled =
        lookup(cast(DType::I64, builder.at(images, {i[0]})), shape[0], [&](const Index& image) {
          return rows.pool(i[0], i[2], [&](const Index& row) {
            return columns.pool(i[0], i[3], [&](const Index& column) {
              return widen(builder.at(x, {image, i[1], row, column}));
            });
          });
        });
    const Scalar any = rows.has_taps(i[0]) & columns.has_taps(i[0]);
    return cast(builder.dtype(x), select(any, pooled, like(pooled, 0)));
  });
}

ValueId roi_max_pool(Builder& builder, ValueId x, ValueId regions, const Indices& bins,
                     double spatial_scale) {
  require_float(builder, x);
  require_same_dtype(builder, {x, regions});
  require_rank(builder, x, 4, "the input");
  require_rank(builder, regions, 2, "the regions");
  same_size(builder, builder.shape(regions)[1], 5, "a region and its five numbers");
  const Indices& shape = builder.shape(x);
  return builder.compute(
      joined({builder.shape(regions)[0], shape[1]}, bins), [&](const Indices& i) {
        const auto edge = [&](int64_t column) {
          const Scalar stored = widen(builder.at(regions, {i[0], column}));
          const Scalar scaled = stored * like(stored, spatial_scale);
          return unary(ScalarOp::Trunc, scaled + sign(scaled) * like(scaled, 0.5));
        };
        const auto in_bin = [&](int64_t d, const Index& pixel) {
          const Scalar start = edge(2 - d);
          const Scalar one = like(start, 1);
          const Scalar bin = max(edge(4 - d) - start + one, one) / size_like(one, bins[d]);
          const Scalar offset = size_like(one, pixel) - start;
          return less_equal(unary(ScalarOp::Floor, size_like(one, i[d + 2]) * bin), offset) &
                 less(offset, unary(ScalarOp::Ceil, size_like(one, i[d + 2] + 1) * bin));
        };
        const Scalar lowest = identity(ScalarOp::Max, builder.dtype(x));
        const Scalar entry = cast(DType::I64, builder.at(regions, {i[0], 0}));
        const Scalar largest = lookup(entry, shape[0], [&](const Index& image) {
          return reduce(ScalarOp::Max, {shape[2], shape[3]}, [&](const Indices& k) {
            return select(in_bin(0, k[0]) & in_bin(1, k[1]),
                          builder.at(x, {image, i[1], k[0], k[1]}), lowest);
          });
        });
        return select(equal(largest, lowest), like(lowest, 0), largest);
      });
}

}  // namespace insitu::ops
