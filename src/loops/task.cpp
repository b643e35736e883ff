#include "loops/task.h"

#include <algorithm>

#include "loops/nest.h"
#include "tile/masks.h"

namespace insitu::loops {
namespace {

enum TaskParameter : uint8_t { kContext, kArguments, kTile, kPreviousTile, kThread };

class TaskWriter {
 public:
  TaskWriter(const TaskRequest& request, const std::vector<Symbol>& symbols, std::string name)
      : request_(request),
        schedule_(*request.schedule),
        kernel_(schedule_.kernel),
        program_(schedule_.pieces[request.piece]),
        frame_(std::move(name), {kPointer, kPointer, kInteger, kInteger, kInteger}, symbols),
        writer_(frame_.writer()),
        scope_{frame_} {}

  Function write() {
    // The strides of a view may hold sizes that the kernel does not mention.
    Indices sizes = *request_.sizes;
    for (const Indices& strides : request_.strides) {
      for (const Index& stride : strides) collect_sizes(stride, sizes);
    }
    for (const Index& size : sizes) frame_.keep_size(size);
    read_arguments();
    Indices counters = count_tiles(tile_);
    for (size_t i = 0; i < counters.size(); ++i)
      frame_.bind_existing(program_.counters[i], frame_.value(counters[i]));
    run(program_.body);
    return writer_.finish();
  }

 private:
  Register argument(Type type, size_t number) {
    return writer_.load(type, frame_.word(writer_.parameter(kArguments), number));
  }

  void read_arguments() {
    tile_ = writer_.parameter(kTile);
    previous_tile_ = writer_.parameter(kPreviousTile);
    if (request_.in_waves) {
      Register first = argument(kInteger, abi::kFirstTile);
      tile_ = tile_ + first;
      previous_tile_ =
          select(less(previous_tile_, writer_.integer(0)), previous_tile_, previous_tile_ + first);
    }
    scope_.lookup_fault = argument(kInteger, abi::kLookupFault);
    size_t tensors = request_.strides.size();
    for (size_t i = 0; i < tensors; ++i) {
      Source source = request_.tensors[i];
      Register tag =
          request_.watched[i] ? argument(kInteger, abi::kFirstTensor + tensors + i) : Register{};
      scope_.buffers[source] = {kernel_.type_of(source), argument(kPointer, abi::kFirstTensor + i),
                                0, request_.strides[i], tag};
    }
    if (kernel_.locals.empty()) return;
    Register scratch =
        writer_.offset(argument(kPointer, abi::kScratch),
                       writer_.parameter(kThread) * frame_.value(schedule_.scratch_bytes));
    for (size_t i = 0; i < program_.buffers.size(); ++i) {
      const auto& placed = program_.buffers[i];
      if (!placed) continue;
      Buffer buffer{.type = kernel_.locals[i].type(),
                    .base = frame_.address(scratch, placed->offset),
                    .strides = placed->strides,
                    .is_stage = true};
      if (request_.watches_scratch) buffer.tag = writer_.integer(static_cast<int64_t>(i));
      for (size_t d = 0; d < placed->window.size(); ++d)
        buffer.offset = buffer.offset - placed->window[d].origin * placed->strides[d];
      scope_.buffers[Source::local(i)] = buffer;
    }
  }

  /// The counters of the tile with this number.
  Indices count_tiles(Register number) {
    Indices counts = extents_of(program_.counters);
    return delinearize(frame_.bind(product(counts), number), counts);
  }

  void run(const tile::Statements& statements) {
    for (const tile::Statement& statement : statements)
      std::visit([this](const auto& op) { run(op); }, statement.op);
  }

  void assign(const std::vector<tile::Assignment>& assignments) {
    for (const tile::Assignment& each : assignments) {
      lower_nest(scope_, each);
      writer_.forget_loads();  // It may have overwritten what was loaded.
    }
  }

  void run(const tile::Compute& compute) {
    Register is_due = writer_.constant({DType::Bool}, 1);
    if (compute.kept) is_due = has_moved(program_.buffers[compute.destination.number]->window);
    if (steps_behind_) is_due = less(writer_.integer(-compute.lead - 1), steps_behind_);
    writer_.branch(is_due, [&] {
      if (compute.slide) slide(compute.destination, *compute.slide);
      assign(assignments_of(schedule_, request_.piece, compute));
    });
  }

  void slide(Source stage, const tile::Slide& slide) {
    const tile::Buffer& placed = *program_.buffers[stage.number];
    const Index& stride = placed.strides[slide.dimension];
    Register base = scope_.buffers.at(stage).base;
    const std::vector<Register> move = {
        base, frame_.address(base, slide.step * stride),
        frame_.value(max((placed.window[slide.dimension].extent - slide.step) * stride, 0))};
    writer_.effect(Op::Move, kPointer, move);
    if (request_.watches_scratch) frame_.tell_sanitizer(offsetof(abi::Sanitizer, slide), move);
  }

  /// Whether the window differs from that of the thread's previous tile, or there was none.
  Register has_moved(const tile::Box& window) {
    Register zero = writer_.integer(0);
    Indices then = count_tiles(writer_.apply(Op::Max, {previous_tile_, zero}));
    Register moved = less(previous_tile_, zero);
    for (const tile::Range& range : window) {
      Index distance = range.origin - substitute(range.origin, program_.counters, then);
      moved = moved | ~equal(frame_.value(distance), zero);
    }
    return moved;
  }

  void run(const tile::SlidingLoop& loop) {
    Index last = program_.counters.back() + loop.lead;
    Register zero = writer_.integer(0);
    Register follows = less(zero, frame_.value(program_.counters.back())) &
                       equal(previous_tile_ + writer_.integer(1), tile_);
    writer_.loop(select(follows, zero, writer_.integer(-loop.lead)), writer_.integer(1),
                 [&](Register distance) {
                   steps_behind_ = distance;
                   frame_.bind_existing(loop.position, frame_.value(last) + distance);
                   run(loop.body);
                 });
    steps_behind_ = {};
    for (auto& [source, buffer] : scope_.buffers)
      buffer.offset = substitute(buffer.offset, {loop.position}, {last});
  }

  void run(const tile::ChunkLoop& loop) {
    for (const tile::Statement& statement : loop.body) {
      if (const auto* accumulate = std::get_if<tile::Accumulate>(&statement.op))
        assign({start_of(schedule_, request_.piece, *accumulate)});
    }
    chunks_ = &loop;
    writer_.loop(writer_.integer(0), frame_.value(loop.counter.extent()), [&](Register chunk) {
      frame_.bind_existing(loop.counter, chunk);
      if (loop.length().is_size())
        frame_.bind_existing(loop.length(), frame_.value(loop.steps_left()));
      if (!loop.skip) return run(loop.body);
      const tile::Assignment test = mask_test(schedule_, request_.piece, loop);
      writer_.branch(~holds_everywhere(scope_, test, loop.skip->lanes), [&] { run(loop.body); });
    });
  }

  void run(const tile::Accumulate& accumulate) {
    assign(assignments_of(schedule_, request_.piece, accumulate, *chunks_));
  }

  const TaskRequest& request_;
  const tile::Schedule& schedule_;
  const Kernel& kernel_;
  const tile::Program& program_;
  Frame frame_;
  Writer& writer_;
  TaskScope scope_;
  Register tile_;
  Register previous_tile_;
  Register steps_behind_;  ///< In the sliding loop: its position less the last, so zero or less.
  const tile::ChunkLoop* chunks_ = nullptr;
};

}  // namespace

Function lower_task(const TaskRequest& request, const std::vector<Symbol>& symbols,
                    std::string name) {
  return TaskWriter(request, symbols, std::move(name)).write();
}

}  // namespace insitu::loops
