#include "loops/task.h"

#include <algorithm>

#include "loops/nest.h"
#include "schedule/tiling.h"

namespace insitu::loops {
namespace {

enum TaskParameter : uint8_t { kContext, kArguments, kTile, kPreviousTile, kThread };

/// The part of a window's range that lies in [low, high).
Span clip(const Range& range, const Index& low, const Index& high) {
  Index end = range.origin + range.extent;
  Index first = max(range.origin, low);
  // Kept as a minimum of differences, so that it is a constant wherever the range fits.
  Index count = first == range.origin ? min(range.extent, high - first) : min(end, high) - first;
  return {first, count, range.extent};
}

class TaskWriter {
 public:
  TaskWriter(const TaskRequest& request, const std::vector<Symbol>& symbols, std::string name)
      : request_(request),
        kernel_(request.kernel),
        tile_(*request.schedule.pieces[request.piece].inner),
        frame_(std::move(name), {kPointer, kPointer, kInteger, kInteger, kInteger}, symbols),
        writer_(frame_.writer()),
        scope_{frame_} {}

  Function write() {
    for (const Index& size : sizes_of(kernel_)) frame_.keep_size(size);
    read_arguments();
    Indices counters = count_tiles(writer_.parameter(kTile));
    for (size_t axis = 0; axis < counters.size(); ++axis) {
      if (tile_.counters[axis] != 0)
        frame_.bind_existing(tile_.counters[axis], frame_.value(counters[axis]));
    }
    run_stages();
    const Piece& piece = kernel_.pieces[request_.piece];
    std::vector<Span> spans;
    for (size_t d = 0; d < piece.axes.size(); ++d)
      spans.push_back(clip(tile_.window[d], 0, piece.axes[d].extent()));
    lower_nest(scope_, piece, Source::result(), spans, tile_.nest);
    return writer_.finish();
  }

 private:
  Register argument(Type type, size_t number) {
    return writer_.load(type, frame_.word(writer_.parameter(kArguments), number));
  }

  void read_arguments() {
    scope_.lookup_fault = argument(kInteger, kLookupFault);
    size_t tensors = request_.strides.size();
    for (size_t i = 0; i < tensors; ++i) {
      Source source = i + 1 == tensors ? Source::result() : Source::operand(i);
      Register tag =
          request_.watched[i] ? argument(kInteger, kFirstTensor + tensors + i) : Register{};
      scope_.buffers[source] = {kernel_.type_of(source), argument(kPointer, kFirstTensor + i), 0,
                                request_.strides[i], tag};
    }
    if (kernel_.locals.empty()) return;
    scratch_ =
        writer_.offset(argument(kPointer, kScratch),
                       writer_.parameter(kThread) * frame_.value(request_.schedule.scratch_bytes));
  }

  /// The position of a tile along each axis.
  Indices count_tiles(Register number) {
    Indices counts;
    for (size_t axis : tile_.order)
      counts.push_back(tile_.counters[axis] == 0 ? 1 : tile_.counters[axis].extent());
    Indices in_order = delinearize(frame_.bind(product(counts), number), counts);
    Indices counters(counts.size());
    for (size_t i = 0; i < counts.size(); ++i) counters[tile_.order[i]] = in_order[i];
    return counters;
  }

  /// Where stages slide, those that stand still run first, as they read none that moves.
  void run_stages() {
    auto each_stage = [&](const std::function<void(size_t, const StageSchedule&)>& body) {
      for (size_t i = 0; i < tile_.stages.size(); ++i) {
        if (const auto& stage = tile_.stages[i]) body(i, *stage);
        writer_.forget_loads();  // A stage may overwrite an earlier one, or move its own window.
      }
    };
    bool slides = tile_.early_counter != 0;
    int64_t lead = 0;
    each_stage([&](size_t number, const StageSchedule& placed) {
      lead = std::max(lead, placed.lead);
      if (!slides || placed.persists) run_stage(number, placed);
    });
    if (!slides) return;
    Register counter = frame_.value(tile_.fastest_counter());
    Register zero = writer_.integer(0);
    Register follows =
        less(zero, counter) &
        equal(writer_.parameter(kPreviousTile) + writer_.integer(1), writer_.parameter(kTile));
    writer_.loop(select(follows, zero, writer_.integer(-lead)), writer_.integer(1),
                 [&](Register distance) {
                   frame_.bind_existing(tile_.early_counter,
                                        counter + distance + writer_.integer(kMostLead));
                   each_stage([&](size_t number, const StageSchedule& placed) {
                     if (placed.persists) return;
                     writer_.branch(less(writer_.integer(-placed.lead - 1), distance),
                                    [&] { run_stage(number, placed); });
                   });
                 });
    for (auto& [source, buffer] : scope_.buffers) {
      buffer.offset =
          substitute(buffer.offset, {tile_.early_counter}, {tile_.fastest_counter() + kMostLead});
    }
  }

  void run_stage(size_t number, const StageSchedule& placed) {
    Buffer buffer{kernel_.locals[number].type(), frame_.address(scratch_, placed.offset), 0,
                  placed.strides};
    for (size_t d = 0; d < placed.window.size(); ++d) {
      buffer.offset = buffer.offset - placed.window[d].origin * placed.strides[d];
    }
    scope_.buffers[Source::local(number)] = buffer;
    if (auto d = placed.slides) {
      Index step = placed.fresh[*d].extent * placed.strides[*d];
      writer_.effect(Op::Move, kPointer,
                     {buffer.base, frame_.address(buffer.base, step),
                      frame_.value(placed.window[*d].extent * placed.strides[*d] - step)});
    }
    Register stale =
        placed.persists ? has_moved(placed.window) : writer_.constant({DType::Bool}, 1);
    writer_.branch(stale, [&] { fill(number, placed); });
  }

  /// Whether the window differs from that of the thread's previous tile, or there was none.
  Register has_moved(const Window& window) {
    Register zero = writer_.integer(0);
    Register previous = writer_.parameter(kPreviousTile);
    Indices then = count_tiles(writer_.apply(Op::Max, {previous, zero}));
    Register moved = less(previous, zero);
    for (const Range& range : window) {
      moved =
          moved |
          ~equal(frame_.value(range.origin - substitute(range.origin, tile_.counters, then)), zero);
    }
    return moved;
  }

  void fill(size_t number, const StageSchedule& placed) {
    const Stage& stage = kernel_.locals[number];
    const Window& window = placed.fresh;
    auto span = [&](size_t d, const Index& low, const Index& high) {
      return clip(window[d], low, high);
    };
    std::vector<Span> spans;
    for (size_t d = 0; d < window.size(); ++d) spans.push_back(span(d, 0, stage.axes[d].extent()));
    for (size_t d = 0; d < window.size() && placed.border; ++d) {
      const Index& whole = stage.axes[d].extent();
      Index low = min(placed.border->low[d], whole);
      Index high = max(placed.border->high[d], low);
      for (const auto& [from, to] : {std::pair(Index(0), low), std::pair(high, whole)}) {
        if (from == to) continue;
        spans[d] = span(d, from, to);
        fill_constant(number, placed.border->fill, spans);
      }
      spans[d] = span(d, low, high);
    }
    lower_nest(scope_, piece_of(stage), Source::local(number), spans, placed.nest);
  }

  void fill_constant(size_t number, const Scalar& value, const std::vector<Span>& spans) {
    const Indices& axes = kernel_.locals[number].axes;
    NestSchedule nest;
    for (size_t d = 0; d < axes.size(); ++d) nest.outer.push_back(d);
    int64_t lanes = tile_.stages[number]->nest.lanes;
    if (lanes > 1 && !provably_less(spans.back().count, lanes)) {
      nest.columns = {nest.outer.back()};
      nest.outer.pop_back();
      nest.lanes = lanes;
    }
    lower_nest(scope_, {axes, axes, value}, Source::local(number), spans, nest);
  }

  const TaskRequest& request_;
  const Kernel& kernel_;
  const TileSchedule& tile_;
  Frame frame_;
  Writer& writer_;
  TaskScope scope_;
  Register scratch_;
};

}  // namespace

Function lower_task(const TaskRequest& request, const std::vector<Symbol>& symbols,
                    std::string name) {
  return TaskWriter(request, symbols, std::move(name)).write();
}

Index tile_count(const Piece& piece, const PieceSchedule& schedule) {
  Index count = 1;
  for (size_t d = 0; d < piece.axes.size(); ++d) {
    const Index& extent = piece.axes[d].extent();
    count = count * (schedule.tile[d] ? ceil_div(extent, *schedule.tile[d]) : min(extent, 1));
  }
  return count;
}

}  // namespace insitu::loops
