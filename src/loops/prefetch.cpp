#include "loops/prefetch.h"

#include <algorithm>
#include <optional>

#include "support/arithmetic.h"

namespace insitu::loops {
namespace {

/// A row of a window is fetched as one run, or if it is longer than the most, as several.
constexpr int64_t kRunBytes = 4 * kCacheLineBytes;
constexpr int64_t kLongestRunBytes = 16 * kCacheLineBytes;

/// A window as rows that lie an even distance apart.
struct Runs {
  int64_t bytes = 0;
  Index in_row;
  Index rows;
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
  if (bytes.is_constant() && bytes.constant_term() <= kLongestRunBytes)
    return Runs{bytes.constant_term(), 1, count, stride};
  return Runs{kRunBytes, max(ceil_div(bytes, kRunBytes), 1), count, stride};
}

/// How far a load moves with a trip of the innermost outer loop, or 0 if that is not known.
Index outer_step(Evaluator& evaluator, const Scalar& load, const PanelWalk& walk) {
  if (!walk.outer_axis) return 0;
  Point later = walk.point;
  later.values[*walk.outer_axis] = later.values[*walk.outer_axis] + 1;
  const Index step =
      evaluator.location(load, later).bytes - evaluator.location(load, walk.point).bytes;
  return step.is_constant() ? step : 0;
}

}  // namespace

EachTrip prefetch_next_panel(TaskScope& scope, Evaluator& evaluator, const tile::LoopNest& nest,
                             const PanelWalk& walk) {
  Frame& frame = scope.frame;
  const Point& point = walk.point;
  Scalar sum = walk.sum;
  Indices trips = sum->indices;
  Indices axes = trips;
  if (auto blocks = find_unconditional(ScalarOp::Reduce, sum->args[0]); blocks.size() == 1) {
    sum = blocks[0];
    axes.insert(axes.end(), sum->indices.begin(), sum->indices.end());
  } else if (nest.dot && trips.size() > 1) {
    trips.pop_back();
  }
  const std::vector<Scalar> loads = sum->encoding ? shared_loads(sum) : std::vector<Scalar>();
  if (loads.empty() || loads[0]->source.kind != Source::Kind::Operand) return {};
  const Scalar& load = loads[0];
  int64_t block = nest.vectors * point.lanes.count;
  // Where several register tiles lie side by side in a panel, each fetches its share of the next.
  int64_t shares = nest.columns.size() == 1 ? std::max<int64_t>(nest.panel / block, 1) : 1;
  int64_t width = shares * block * nest.dot.depth * std::ssize(loads);
  Index column = substitute(point.values[nest.columns.back()], {point.lanes.lane}, {0});
  Index share = mod(floor_div(column, block), shares);
  axes.push_back(point.lanes.lane);
  // What lies next in memory is what is used next only if each step reads one row of a panel.
  auto affine = as_affine(evaluator.location(load, point).bytes, axes);
  if (load->indices.size() <= 2 || !affine || affine->strides.back() == 0 ||
      std::ranges::count(affine->strides, Index(width * size_of(load.dtype()))) == 0)
    return {};
  Index bytes = block * size_of(load.dtype()) * std::ssize(loads);
  for (size_t i = 0; i + 1 < axes.size(); ++i)
    bytes = bytes * (affine->strides[i] == 0 ? 1 : axes[i].extent());
  int64_t step_bytes = exact_div(bytes, product(extents_of(trips))).value_or(0).constant_term();
  if (step_bytes == 0) return {};
  Index panel = affine->offset - share * block * affine->strides.back();
  Index ahead = panel + (shares + share) * bytes;
  // After the last panel, a batch of products goes on to the first one of its next matrix.
  if (const Index step = shares == 1 ? outer_step(evaluator, load, walk) : 0; step != 0) {
    const Index done = floor_div(walk.first_column, block) + 1;
    ahead = ahead + floor_div(done * block, walk.columns) * (step - done * bytes);
  }
  Register next =
      frame.writer().variable(frame.address(scope.buffers.at(load->source).base, ahead));
  // Few rows leave few trips, so each must fetch several lines.
  int64_t row_tiles = walk.most_row_tiles.as_constant().value_or(0);
  return [&frame, count = walk.row_tiles, next, step_bytes, row_tiles](int64_t steps) {
    Writer& w = frame.writer();
    Register stride = frame.value(ceil_div(steps * step_bytes, max(count, 1)));
    Register address = w.load(kPointer, next);
    const int64_t lines =
        row_tiles > 0 ? ceil_divide(steps * step_bytes, row_tiles * kCacheLineBytes) : 1;
    for (int64_t line = 0; line < lines; ++line)
      w.prefetch(frame.address(address, line * kCacheLineBytes));
    w.store(w.offset(address, stride), next);
  };
}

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
  left_in_row_ = frame_.writer().variable(frame_.value(runs->in_row));
  runs_in_row_ = frame_.value(runs->in_row);
  last_ = frame_.value((runs->rows - 1) * runs->stride + (runs->in_row - 1) * kRunBytes);
  to_next_row_ = frame_.value(runs->stride - (runs->in_row - 1) * kRunBytes);
  runs_in_share_ = frame_.value(ceil_div(runs->rows * runs->in_row, max(shares, 1)));
  lines_in_run_ = ceil_divide(runs->bytes, kCacheLineBytes);
}

void WindowPrefetcher::fetch_share() {
  if (!base_) return;
  Writer& w = frame_.writer();
  w.loop(w.integer(0), runs_in_share_, [&](Register /*run*/) {
    const Register offset = w.load(kInteger, next_);
    for (int64_t line = 0; line < lines_in_run_; ++line)
      w.prefetch(frame_.address(w.offset(base_, offset), line * kCacheLineBytes));
    Register step = to_next_row_;
    if (w.known(runs_in_row_) != 1) {
      const Register left = w.load(kInteger, left_in_row_) - w.integer(1);
      const Register goes_on = less(w.integer(0), left);
      w.store(select(goes_on, left, runs_in_row_), left_in_row_);
      step = select(goes_on, w.integer(kRunBytes), step);
    }
    w.store(w.apply(Op::Min, {offset + step, last_}), next_);
  });
}

}  // namespace insitu::loops
