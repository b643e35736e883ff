#include "bytes/byte_set.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "support/arithmetic.h"

namespace insitu {
namespace {

/// The checker decides what only the search can by listing runs, so it must be able to.
constexpr int64_t kMostRunsToSearch = 1 << 16;
constexpr int kSearchSteps = 512;

/// Merges one span into the run or into another span. Returns whether it could.
bool merge_once(Index& run, std::vector<ByteSpan>& spans) {
  for (auto outer = spans.begin(); outer != spans.end(); ++outer) {
    if (outer->stride == run) {
      run = run * outer->extent;
      spans.erase(outer);
      return true;
    }
  }
  for (auto outer = spans.begin(); outer != spans.end(); ++outer) {
    for (ByteSpan& inner : spans) {
      if (&inner == &*outer || outer->stride != inner.stride * inner.extent) continue;
      inner.extent = inner.extent * outer->extent;
      spans.erase(outer);
      return true;
    }
  }
  return false;
}

Index reach_of(const ByteSpan& span) { return (span.extent - 1) * span.stride; }

/// The length of the set once the spans that step by whole periods are dropped.
Index length_within(const ByteSet& set, const Index& period) {
  Index length = set.run;
  for (const ByteSpan& span : set.spans) {
    if (span.stride != period && !exact_div(span.stride, period)) length = length + reach_of(span);
  }
  return length;
}

bool alternate(const ByteSet& a, const ByteSet& b, const Index& period, const SizeFacts& facts) {
  Index a_length = length_within(a, period);
  Index room = period - length_within(b, period);
  auto separates = [&](const Index& gap) {
    return facts.at_most(a_length, gap) && facts.at_most(gap, room);
  };
  Index gap = b.offset - a.offset;
  return separates(gap) || separates(gap + period) || separates(mod(gap, period)) ||
         separates(period - mod(-gap, period));
}

/// The commonest case of `alternate`, for which it is slow: parts of the same rows.
bool are_side_by_side(const ByteSet& left, const ByteSet& right, const SizeFacts& facts) {
  if (left.spans.size() != 1 || left.spans != right.spans) return false;
  Index gap = right.offset - left.offset;
  return facts.at_most(left.run, gap) && facts.at_most(gap + right.run, left.spans[0].stride);
}

bool is_small_and_static(const ByteSet& set) {
  int64_t runs = 1;
  for (const ByteSpan& span : set.spans) {
    if (!span.extent.is_constant() || !span.stride.is_constant()) return false;
    runs *= std::min(span.extent.constant_term(), kMostRunsToSearch + 1);
    if (runs > kMostRunsToSearch) return false;
  }
  return set.run.is_constant();
}

/// Decides whether multiples of some strides, each within its range, can sum into an interval.
class StrideSearch {
 public:
  StrideSearch(const ByteSet& a, const ByteSet& b) {
    std::map<int64_t, Range, std::greater<>> ranges;
    for (const ByteSpan& s : a.spans) ranges[s.stride.constant_term()].high += last_of(s);
    for (const ByteSpan& s : b.spans) ranges[s.stride.constant_term()].low -= last_of(s);
    levels_.assign(ranges.begin(), ranges.end());
  }

  bool may_reach(int64_t low, int64_t high, size_t level = 0) {
    if (level == levels_.size()) return low <= 0 && 0 <= high;
    Range rest;
    auto [stride, range] = levels_[level];
    int64_t divisor = stride;
    for (size_t i = level + 1; i < levels_.size(); ++i) {
      rest.low += levels_[i].first * levels_[i].second.low;
      rest.high += levels_[i].first * levels_[i].second.high;
      divisor = std::gcd(divisor, levels_[i].first);
    }
    if (ceil_divide(low, divisor) > floor_divide(high, divisor)) return false;
    int64_t last = std::min(range.high, floor_divide(high - rest.low, stride));
    for (int64_t k = std::max(range.low, ceil_divide(low - rest.high, stride)); k <= last; ++k) {
      if (--steps_ < 0 || may_reach(low - k * stride, high - k * stride, level + 1)) return true;
    }
    return false;
  }

 private:
  struct Range {
    int64_t low = 0;
    int64_t high = 0;
  };
  static int64_t last_of(const ByteSpan& span) { return span.extent.constant_term() - 1; }

  std::vector<std::pair<int64_t, Range>> levels_;
  int steps_ = kSearchSteps;
};

std::optional<Index> larger_of(const Index& a, const Index& b, const SizeFacts& facts) {
  if (facts.at_most(a, b)) return b;
  return facts.at_most(b, a) ? std::optional(a) : std::nullopt;
}

}  // namespace

ByteSet make_byte_set(const Index& offset, const Index& run, std::vector<ByteSpan> spans) {
  ByteSet set{.offset = offset, .run = run, .empty = run == 0};
  for (ByteSpan& span : spans) {
    set.empty |= span.extent.is_constant() && span.extent.constant_term() <= 0;
    if (span.extent == 1) continue;
    if (span.stride == 0) {
      set.repeats = true;
      continue;
    }
    if (!provably_nonnegative(span.stride) && provably_nonnegative(-span.stride)) {
      set.offset = set.offset + reach_of(span);
      span.stride = -span.stride;
    }
    set.spans.push_back(std::move(span));
  }
  while (merge_once(set.run, set.spans)) {
  }
  set.end = set.offset + set.run;
  for (const ByteSpan& span : set.spans) {
    set.unknown |= !provably_nonnegative(span.stride);
    set.end = set.end + reach_of(span);
  }
  return set;
}

ByteSet make_byte_set(const Index& offset, const Index& run, const Indices& extents,
                      const Indices& strides) {
  std::vector<ByteSpan> spans;
  spans.reserve(extents.size());
  for (size_t i = 0; i < extents.size(); ++i) spans.push_back({extents[i], strides[i]});
  return make_byte_set(offset, run, std::move(spans));
}

bool may_overlap(const ByteSet& a, const ByteSet& b, const SizeFacts& facts) {
  if (a.empty || b.empty) return false;
  if (a.unknown || b.unknown || a.offset == b.offset) return true;
  if (are_side_by_side(a, b, facts) || are_side_by_side(b, a, facts)) return false;
  if (facts.at_most(a.end, b.offset) || facts.at_most(b.end, a.offset)) return false;
  for (const ByteSet* set : {&a, &b}) {
    for (const ByteSpan& span : set->spans) {
      if (alternate(a, b, span.stride, facts)) return false;
    }
  }
  auto gap = (b.offset - a.offset).as_constant();
  if (!gap || !is_small_and_static(a) || !is_small_and_static(b)) return true;
  return StrideSearch(a, b).may_reach(*gap - a.run.constant_term() + 1,
                                      *gap + b.run.constant_term() - 1);
}

bool is_injective(const ByteSet& set, const SizeFacts& facts) {
  if (set.empty) return true;
  if (set.repeats || set.unknown) return false;
  std::vector<ByteSpan> spans = set.spans;
  Index length = set.end - set.offset;
  while (!spans.empty()) {
    auto outermost = std::find_if(spans.begin(), spans.end(), [&](const ByteSpan& span) {
      return facts.at_most(length - reach_of(span), span.stride);
    });
    if (outermost == spans.end()) return false;
    length = length - reach_of(*outermost);
    spans.erase(outermost);
  }
  return true;
}

bool fits_within(const ByteSet& set, const Index& bytes, const SizeFacts& facts) {
  if (set.empty) return true;
  return !set.unknown && facts.at_most(0, set.offset) && facts.at_most(set.end, bytes);
}

std::optional<ByteSet> enclose(const ByteSet& a, const ByteSet& b, const SizeFacts& facts) {
  if (a.unknown || b.unknown) return std::nullopt;
  if (a.offset == b.offset && a.spans == b.spans) {
    if (auto run = larger_of(a.run, b.run, facts)) return make_byte_set(a.offset, *run, a.spans);
  }
  auto negated_start = larger_of(-a.offset, -b.offset, facts);
  auto end = larger_of(a.end, b.end, facts);
  if (!negated_start || !end) return std::nullopt;
  return make_byte_set(-*negated_start, *end + *negated_start, {});
}

}  // namespace insitu
