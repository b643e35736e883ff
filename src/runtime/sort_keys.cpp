#include "runtime/sort_keys.h"

#include <algorithm>
#include <array>
#include <bit>

namespace insitu {
namespace {

constexpr int64_t kShortRange = 12;

/// Puts each entry at the count of those under it.
void sort_short(uint64_t* entries, int64_t count) {
  std::array<uint64_t, kShortRange> sorted{};
  for (int64_t i = 0; i < count; ++i) {
    int64_t rank = 0;
#pragma GCC unroll 4
    for (int64_t j = 0; j < count; ++j) rank += static_cast<int64_t>(entries[j] < entries[i]);
    sorted[rank] = entries[i];
  }
  std::copy_n(sorted.begin(), count, entries);
}

/// Gives the start of the entries that are over a median of three. Neither side is empty.
uint64_t* split_at_median(uint64_t* first, const uint64_t* last) {
  const int64_t quarter = (last - first) / 4;
  const uint64_t a = first[quarter];
  const uint64_t b = first[2 * quarter];
  const uint64_t pivot = std::max(std::min(a, b), std::min(std::max(a, b), first[3 * quarter]));
  uint64_t* split = first;
  for (uint64_t* next = first; next != last; ++next) {
    const uint64_t entry = *next;
    *next = *split;
    *split = entry;
    split += static_cast<int64_t>(entry <= pivot);
  }
  return split;
}

void sort_part_within(uint64_t* first, uint64_t* from, uint64_t* to, uint64_t* last, int depth) {
  for (; first < to && from < last; --depth) {
    if (last - first <= kShortRange) return sort_short(first, last - first);
    // The medians have been poor too often.
    if (depth == 0) return std::sort(first, last);
    uint64_t* const split = split_at_median(first, last);
    sort_part_within(first, from, to, split, depth - 1);
    first = split;
  }
}

}  // namespace

void sort_part(uint64_t* first, uint64_t* from, uint64_t* to, uint64_t* last) {
  sort_part_within(first, from, to, last,
                   2 * static_cast<int>(std::bit_width(static_cast<size_t>(last - first))));
}

}  // namespace insitu
