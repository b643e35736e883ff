#include "ops/window.h"

#include <algorithm>

namespace insitu::ops {
namespace {

template <typename Entry>
void complete_list(const Builder& builder, std::vector<Entry>& list, size_t rank, int64_t fallback,
                   std::string_view what) {
  if (list.empty()) list.assign(rank, fallback);
  if (list.size() == rank) return;
  builder.fail("{} spatial dimensions need as many {}, not {}", rank, what, list.size());
}

}  // namespace

Window complete(const Builder& builder, Window window, size_t spatial_rank) {
  complete_list(builder, window.strides, spatial_rank, 1, "strides");
  complete_list(builder, window.dilations, spatial_rank, 1, "dilations");
  complete_list(builder, window.pad_before, spatial_rank, 0, "amounts of padding on each side");
  complete_list(builder, window.pad_after, spatial_rank, 0, "amounts of padding on each side");
  for (size_t d = 0; d < spatial_rank; ++d) {
    const int64_t least = std::min(window.strides[d], window.dilations[d]);
    if (least < 1) builder.fail("strides and dilations must be positive, but one is {}", least);
  }
  return window;
}

Window with_same_padding(const Builder& builder, Window window, const Indices& sizes,
                         const Indices& kernel, OddPadding odd) {
  if (kernel.size() != sizes.size()) {
    builder.fail("the kernel {} does not fit {} spatial dimensions", to_string(kernel),
                 sizes.size());
  }
  window = complete(builder, std::move(window), sizes.size());
  for (size_t d = 0; d < sizes.size(); ++d) {
    const Index last_start = (ceil_div(sizes[d], window.strides[d]) - 1) * window.strides[d];
    const Index total = max(last_start + dilated(kernel[d], window.dilations[d]) - sizes[d], 0);
    window.pad_before[d] = odd == OddPadding::After ? floor_div(total, 2) : ceil_div(total, 2);
    window.pad_after[d] = total - window.pad_before[d];
  }
  return window;
}

Index dilated(const Index& kernel, int64_t dilation) { return (kernel - 1) * dilation + 1; }

Indices window_counts(Builder& builder, const Indices& sizes, const Indices& kernel,
                      const Window& window) {
  Indices counts;
  for (size_t d = 0; d < sizes.size(); ++d) {
    const Index padded = sizes[d] + window.pad_before[d] + window.pad_after[d];
    const Index reach = dilated(kernel[d], window.dilations[d]);
    builder.require_at_most(1, kernel[d], "the kernel is empty");
    builder.require_at_most(
        reach, padded,
        fmt::format("the kernel is larger than the padded data in dimension {}", d + 2));
    counts.push_back(floor_div(padded - reach, window.strides[d]) + 1);
  }
  return counts;
}

Indices spatial(const Indices& list) { return sublist(list, 2, list.size()); }

Indices window_position(const Window& window, const Indices& output, const Indices& tap) {
  Indices position;
  for (size_t d = 0; d < output.size(); ++d) {
    position.push_back(output[d] * window.strides[d] + tap[d] * window.dilations[d]);
  }
  return position;
}

ValueId pad_for_window(Builder& builder, ValueId x, const Window& window, const Scalar& fill) {
  const Indices& from = builder.shape(x);
  const Indices none(from.size() - 2);
  if (window.pad_before == none && window.pad_after == none) return x;
  Indices shape = from;
  for (size_t d = 2; d < shape.size(); ++d) {
    shape[d] = from[d] + window.pad_before[d - 2] + window.pad_after[d - 2];
  }
  return builder.compute(shape, [&](Indices i) {
    Scalar inside = integer(DType::Bool, 1);
    for (size_t d = 2; d < i.size(); ++d) {
      i[d] = i[d] - window.pad_before[d - 2];
      inside = inside & in_range(i[d], 0, from[d]);
    }
    return guard(inside, builder.at(x, i), fill);
  });
}

}  // namespace insitu::ops
