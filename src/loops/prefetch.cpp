#include "loops/prefetch.h"

#include <algorithm>
#include <optional>

#include "support/arithmetic.h"

namespace insitu::loops {
namespace {

/// A window that is all in one piece is cut into runs of this length.
constexpr int64_t kRunBytes = 4 * kCacheLineBytes;
constexpr int64_t kLongestRunBytes = 16 * kCacheLineBytes;

struct Runs {
  int64_t bytes = 0;
  Index count;
  Index stride;
};

std::optional<Runs> as_runs(const Buffer& buffer, tile::Box window) {
  // A short tensor ends early in the window. Inner dimensions stay whole, to keep the runs even.
  const auto slowest =
      std::ranges::find_if(window, [](const tile::Range& each) { return each.extent != 1; });
  if (slowest != window.end())
    slowest->extent =
        min(slowest->extent, buffer.type.shape[slowest - window.begin()] - slowest->origin);
  Index bytes = size_of(buffer.type.dtype);
  Index count = 1;
  Index stride;
  for (size_t d = window.size(); d-- > 0;) {
    if (window[d].extent == 1) continue;
    if (count == 1 && buffer.strides[d] == bytes) {
      bytes = bytes * window[d].extent;
    } else if (count == 1 || buffer.strides[d] == stride * count) {
      if (count == 1) stride = buffer.strides[d];
      count = count * window[d].extent;
    } else {
      return std::nullopt;
    }
  }
  if (count == 1) return Runs{kRunBytes, ceil_div(bytes, kRunBytes), kRunBytes};
  if (!bytes.is_constant() || bytes.constant_term() > kLongestRunBytes) return std::nullopt;
  return Runs{bytes.constant_term(), count, stride};
}

}  // namespace

WindowPrefetcher::WindowPrefetcher(TaskScope& scope, const tile::Prefetch& wanted,
                                   const Index& shares)
    : frame_(scope.frame) {
  const Buffer& buffer = scope.buffers.at(Source::operand(wanted.operand));
  const std::optional<Runs> runs = as_runs(buffer, wanted.window);
  if (!runs) return;
  Indices origin;
  for (const tile::Range& range : wanted.window) origin.push_back(range.origin);
  base_ = frame_.address(buffer.base, locate(buffer, origin).bytes);
  next_ = frame_.writer().variable(frame_.value(0));
  last_ = frame_.value((runs->count - 1) * runs->stride);
  stride_ = frame_.value(runs->stride);
  runs_in_share_ = frame_.value(ceil_div(runs->count, max(shares, 1)));
  lines_in_run_ = ceil_divide(runs->bytes, kCacheLineBytes);
}

void WindowPrefetcher::fetch_share() {
  if (!base_) return;
  Writer& w = frame_.writer();
  w.loop(w.integer(0), runs_in_share_, [&](Register /*run*/) {
    const Register offset = w.load(kInteger, next_);
    for (int64_t line = 0; line < lines_in_run_; ++line)
      w.prefetch(frame_.address(w.offset(base_, offset), line * kCacheLineBytes));
    w.store(w.apply(Op::Min, {offset + stride_, last_}), next_);
  });
}

}  // namespace insitu::loops
