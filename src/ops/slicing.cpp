// The movement operators that cut a tensor up.

#include <algorithm>

#include "ops/creation.h"
#include "ops/movement.h"

namespace insitu::ops {
namespace {

/// No tensor is this long.
constexpr int64_t kBeyondAnySize = int64_t{1} << 48;
/// Models spell "to the end" with numbers such as 1e9 and the largest int32.
constexpr int64_t kMeantAsEndless = int64_t{1} << 29;

/// A bound of a slice as a position in [low, low + size].
Index clamp_bound(Builder& builder, const Index& bound, const Index& size, int64_t low) {
  const int64_t constant =
      std::clamp(bound.as_constant().value_or(0), -kBeyondAnySize, kBeyondAnySize);
  const int64_t distance = std::abs(constant);
  if (distance == kBeyondAnySize || (distance >= kMeantAsEndless && !size.is_constant())) {
    if (distance < kBeyondAnySize) {
      builder.require({Require::Relation::AtMost, size, distance - 1,
                       "the dimension reaches a bound that was taken to be past its end", true});
    }
    return constant > 0 ? size + low : low;
  }
  Index if_positive = min(bound, size + low);
  Index if_negative = max(bound + size, low);
  if (provably_nonnegative(bound)) return if_positive;
  if (provably_less(bound, 0)) return if_negative;
  return max(min(bound + size * min(max(-bound, 0), 1), size + low), low);
}

std::vector<Span> whole_spans(const Indices& shape) {
  std::vector<Span> spans;
  for (const Index& size : shape) spans.push_back({0, size});
  return spans;
}

}  // namespace

Span resolve_slice(Builder& builder, const Slice& slice, const Index& size) {
  if (slice.step == 0) builder.fail("the step of a slice cannot be 0");
  const int64_t step = std::clamp(slice.step, -kBeyondAnySize, kBeyondAnySize);
  const int64_t low = step > 0 ? 0 : -1;
  const Index first = clamp_bound(builder, slice.begin, size, low);
  const Index count = range_length(first, clamp_bound(builder, slice.end, size, low), step);
  const bool takes_one = std::abs(step) == kBeyondAnySize || provably_at_most(count, 1);
  return {first, count, takes_one ? 1 : step};
}

std::vector<Span> resolve_slices(Builder& builder, const std::vector<Slice>& slices,
                                 const Indices& shape) {
  Axes named;
  for (const Slice& slice : slices) named.push_back(slice.axis);
  const std::vector<size_t> axes = resolve_axes(builder, named, shape.size());
  std::vector<Span> spans = whole_spans(shape);
  for (size_t i = 0; i < axes.size(); ++i) {
    spans[axes[i]] = resolve_slice(builder, slices[i], shape[axes[i]]);
  }
  return spans;
}

ValueId slice(Builder& builder, ValueId x, const std::vector<Slice>& slices) {
  return crop(builder, x, resolve_slices(builder, slices, builder.shape(x)));
}

ValueId crop(Builder& builder, ValueId x, const std::vector<Span>& spans) {
  Indices shape;
  for (const Span& span : spans) shape.push_back(span.count);
  return builder.compute(shape, [&](Indices i) {
    for (size_t d = 0; d < i.size(); ++d) i[d] = spans[d].first + i[d] * spans[d].step;
    return builder.at(x, i);
  });
}

ValueIds split(Builder& builder, ValueId x, int64_t axis, const Indices& sizes) {
  const size_t d = resolve_axis(builder, axis, builder.rank(x));
  require_sizes(builder, sizes);
  Index total;
  for (const Index& size : sizes) total = total + size;
  builder.require_equal(
      total, builder.shape(x)[d],
      fmt::format("the parts {} must add up to dimension {}", to_string(sizes), d));
  std::vector<Span> spans = whole_spans(builder.shape(x));
  ValueIds parts;
  for (const Index& size : sizes) {
    spans[d].count = size;
    parts.push_back(crop(builder, x, spans));
    spans[d].first = spans[d].first + size;
  }
  return parts;
}

ValueIds split_evenly(Builder& builder, ValueId x, int64_t axis, int64_t count) {
  constexpr int64_t kMostParts = 1 << 20;
  if (count < 1 || count > kMostParts) builder.fail("cannot split into {} parts", count);
  const Index& size = builder.shape(x)[resolve_axis(builder, axis, builder.rank(x))];
  const Index each = ceil_div(size, count);
  Indices sizes;
  Index start;
  for (int64_t part = 1; part <= count; ++part) {
    const Index end = part == count ? size : min(each * part, size);
    sizes.push_back(end - start);
    start = end;
  }
  return split(builder, x, axis, sizes);
}

}  // namespace insitu::ops
