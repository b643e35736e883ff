#include "kernel/stream_copy.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "support/arithmetic.h"
#include "support/parallel.h"
#include "support/residency.h"

namespace insitu {
namespace {

constexpr int64_t kBandBytes = 1 << 20;
constexpr size_t kBandsForEviction = 8;
constexpr int64_t kLineBytes = 64;

using Band = std::pair<Tensor, Tensor>;

Tensor rows_of(Tensor tensor, size_t axis, int64_t first, int64_t count) {
  tensor.data += first * tensor.strides[axis];
  tensor.shape[axis] = std::min(count, tensor.shape[axis] - first);
  return tensor;
}

/// Cuts along the source's slowest axis, so that its bytes are read in order.
void cut_into_bands(const Tensor& from, const Tensor& to, std::vector<Band>& bands) {
  size_t axis = 0;
  const auto step = [&](size_t d) { return from.shape[d] > 1 ? std::abs(from.strides[d]) : -1; };
  for (size_t d = 1; d < from.shape.size(); ++d) axis = step(d) > step(axis) ? d : axis;
  // The system maps the pages around each read, so a few columns bring in their whole rows.
  const int64_t span =
      from.element_count() > 1 ? std::max(from.byte_count(), from.shape[axis] * step(axis)) : 0;
  if (span > 2 * kBandBytes) {
    // A band writes whole cache lines.
    const int64_t rows = round_up(ceil_divide(kBandBytes, span / from.shape[axis]),
                                  ceil_divide(kLineBytes, std::max<int64_t>(to.strides[axis], 1)));
    for (int64_t first = 0; rows < from.shape[axis] && first < from.shape[axis]; first += rows)
      cut_into_bands(rows_of(from, axis, first, rows), rows_of(to, axis, first, rows), bands);
    if (rows < from.shape[axis]) return;
  }
  bands.emplace_back(from, to);
}

}  // namespace

void stream_elements(const Tensor& from, const Tensor& to) {
  std::vector<Band> bands;
  cut_into_bands(from, to, bands);
  in_parallel(bands.size(), 1, [&](size_t i) {
    copy_elements(bands[i].first, bands[i].second);
    if (i % kBandsForEviction == kBandsForEviction - 1) evict_file_pages(from.owner);
  });
}

}  // namespace insitu
