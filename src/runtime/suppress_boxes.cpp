#include "runtime/suppress_boxes.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

namespace insitu {
namespace {

using Corners = std::array<float, 4>;

/// Operands need not be aligned.
template <typename T>
T read_element(const void* tensor, int64_t position) {
  T element;
  std::memcpy(&element, static_cast<const std::byte*>(tensor) + position * sizeof(T), sizeof(T));
  return element;
}

bool overlaps_by_more(const Corners& a, const Corners& b, float limit) {
  const float height = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float width = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  if (height <= 0 || width <= 0) return false;
  const float shared = height * width;
  const float both = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared;
  return shared / both > limit;
}

}  // namespace

void suppress_boxes(const int64_t* parameters, void* const* tensors) {
  const int64_t classes = parameters[1];
  const int64_t count = parameters[2];
  const auto most = read_element<int64_t>(tensors[2], 0);
  const auto overlap_limit = read_element<float>(tensors[3], 0);
  const auto score_limit = read_element<float>(tensors[4], 0);
  for (int64_t row = 0; row < parameters[0] * classes; ++row) {
    const auto score = [&](int64_t box) {
      return read_element<float>(tensors[1], row * count + box);
    };
    const auto corners = [&](int64_t box) {
      return read_element<Corners>(tensors[0], row / classes * count + box);
    };
    // The row of the result holds the candidates first, and is then thinned where it is.
    int64_t* const first = static_cast<int64_t*>(tensors[5]) + row * count;
    int64_t* last = first;
    for (int64_t box = 0; box < count; ++box) {
      if (score(box) > score_limit) *last++ = box;
    }
    std::sort(first, last, [&](int64_t a, int64_t b) {
      return score(a) == score(b) ? a < b : score(a) > score(b);
    });
    int64_t* kept = first;
    for (const int64_t* next = first; next != last && kept - first < most; ++next) {
      const Corners candidate = corners(*next);
      const auto hides = [&](int64_t box) {
        return overlaps_by_more(corners(box), candidate, overlap_limit);
      };
      if (std::none_of(first, kept, hides)) *kept++ = *next;
    }
    std::fill(kept, first + count, -1);
  }
}

}  // namespace insitu
