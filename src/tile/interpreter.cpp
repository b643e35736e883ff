#include "tile/interpreter.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "support/error.h"
#include "tile/masks.h"

namespace insitu::tile {
namespace {

using Numbers = std::vector<int64_t>;

/// One thread's run of one piece.
class TileMachine {
 public:
  TileMachine(const Schedule& schedule, size_t piece, const KernelFrame& tensors, Numbers& runs)
      : schedule_(schedule),
        piece_(piece),
        program_(schedule.pieces[piece]),
        sizes_(*tensors.sizes),
        frame_{tensors.operands, {}, tensors.result, &sizes_},
        scratch_(std::max<int64_t>(evaluate(schedule.scratch_bytes, sizes_), 0), std::byte{0xFF}),
        runs_(runs) {}

  void run_tile(int64_t tile) {
    tile_ = tile;
    enter(tile);
    run(program_.body);
    previous_ = tile;
  }

 private:
  void enter(int64_t tile) {
    for (size_t i = program_.counters.size(); i-- > 0;) {
      int64_t count = number(program_.counters[i].extent());
      counters_[program_.counters[i]] = tile % count;
      tile /= count;
    }
  }

  int64_t number(const Index& index) const {
    return evaluate(substitute(index,
                               [&](const Index& variable) -> std::optional<Index> {
                                 if (!variable.is_axis()) return std::nullopt;
                                 ensure(counters_.contains(variable), "a counter is in its loop");
                                 return counters_.at(variable);
                               }),
                    sizes_);
  }

  Numbers origins(size_t stage) const {
    Numbers found;
    for (const Range& range : buffer(stage).window) found.push_back(number(range.origin));
    return found;
  }

  const Buffer& buffer(size_t stage) const {
    ensure(program_.buffers.at(stage).has_value(), "a stage that is used has a buffer");
    return *program_.buffers[stage];
  }

  /// The buffer as a tensor of its window's shape.
  Tensor view(size_t stage) {
    Tensor tensor{schedule_.kernel.locals[stage].body.dtype()};
    int64_t first = number(buffer(stage).offset);
    int64_t end = first + size_of(tensor.dtype);
    for (size_t d = 0; d < buffer(stage).window.size(); ++d) {
      tensor.shape.push_back(std::max<int64_t>(number(buffer(stage).window[d].extent), 0));
      tensor.strides.push_back(number(buffer(stage).strides[d]));
      ensure(tensor.strides[d] >= 0, "a buffer's strides are not negative");
      end += (tensor.shape[d] - 1) * tensor.strides[d];
    }
    if (tensor.element_count() == 0) return tensor;
    ensure(first >= 0 && end <= std::ssize(scratch_), "a buffer is within the scratch");
    tensor.data = scratch_.data() + first;
    return tensor;
  }

  Indices within_window(size_t stage, Indices indices) const {
    Numbers origin = origins(stage);
    for (size_t d = 0; d < indices.size(); ++d) indices[d] = indices[d] - origin[d];
    return indices;
  }

  /// The expression at fixed counters, with each load of a stage made one of its window.
  Scalar at_this_tile(const Scalar& body, Indices axes, Indices values) {
    for (const auto& [counter, value] : counters_) {
      axes.push_back(counter);
      values.emplace_back(value);
    }
    return rewrite(substitute(body, axes, values), [&](const Scalar& node) {
      if (!node->is_load() || node->source.kind != Source::Kind::Local) return node;
      ensure(node->op == ScalarOp::Load, "a stage is read by its elements");
      frame_.locals.at(node->source.number) = view(node->source.number);
      return load(node->source, node.dtype(), within_window(node->source.number, node->indices));
    });
  }

  void assign(const Assignment& assignment) {
    const Piece& whole = assignment.piece;
    Piece part = whole;
    Indices values;
    for (size_t d = 0; d < whole.axes.size(); ++d) {
      Range points = assignment.points_along(d);
      int64_t first = number(points.origin);
      int64_t count = number(points.extent);
      if (count <= 0) return;
      ensure(first >= 0 && first + count <= number(whole.axes[d].extent()),
             "a leaf's points are the kernel's");
      part.axes[d] = Index::axis(count);
      values.push_back(part.axes[d] + first);
    }
    frame_.locals.assign(schedule_.kernel.locals.size(), {});
    part.body = at_this_tile(whole.body, whole.axes, values);
    for (LookupAxis& found : part.lookups)
      found.position = at_this_tile(found.position, whole.axes, values);
    for (Index& index : part.write) index = substitute(index, whole.axes, values);
    if (assignment.destination == Source::result()) {
      count_runs(linearize(values, extents_of(whole.axes)), part.axes);
      insitu::interpret(part, frame_, frame_.result);
      return;
    }
    size_t stage = assignment.destination.number;
    part.write = within_window(stage, part.write);
    insitu::interpret(part, frame_, view(stage));
  }

  bool holds_everywhere(const Assignment& test) {
    Indices axes;
    Indices values;
    for (size_t d = 0; d < test.box.size(); ++d) {
      const Range points = test.points_along(d);
      axes.push_back(Index::axis(std::max<int64_t>(number(points.extent), 0)));
      values.push_back(axes[d] + number(points.origin));
    }
    frame_.locals.assign(schedule_.kernel.locals.size(), {});
    const Scalar each = at_this_tile(test.piece.body, test.piece.axes, values);
    const Scalar all = reduce(ScalarOp::Min, extents_of(axes),
                              [&](const Indices& point) { return substitute(each, axes, point); });
    Tensor result = Tensor::allocate(DType::Bool, {});
    insitu::interpret(Piece{.body = all}, frame_, result);
    return *result.data != std::byte{0};
  }

  void count_runs(const Index& position, const Indices& axes) {
    Affine affine = *as_affine(position, axes);
    Numbers points = {number(affine.offset)};
    for (size_t d = 0; d < axes.size(); ++d) {
      int64_t stride = number(affine.strides[d]);
      size_t earlier = points.size();
      for (int64_t i = 1; i < axes[d].extent().constant_term(); ++i) {
        for (size_t j = 0; j < earlier; ++j) points.push_back(points[j] + i * stride);
      }
    }
    for (int64_t point : points) ++runs_[point];
  }

  void run(const Statements& statements) {
    for (const Statement& statement : statements)
      std::visit([this](const auto& op) { run(op); }, statement.op);
  }

  bool has_moved(size_t stage) {
    if (previous_ < 0) return true;
    enter(previous_);
    Numbers then = origins(stage);
    enter(tile_);
    return then != origins(stage);
  }

  void slide(size_t stage, const Slide& slide) {
    Tensor window = view(stage);
    if (window.element_count() == 0) return;
    int64_t stride = window.strides[slide.dimension];
    int64_t step = number(slide.step);
    int64_t bytes = (window.shape[slide.dimension] - step) * stride;
    ensure(step >= 0 && bytes >= 0 &&
               window.data + step * stride + bytes <= scratch_.data() + scratch_.size(),
           "a slide is within the scratch");
    std::memmove(window.data, window.data + step * stride, bytes);
  }

  void run(const Compute& compute) {
    if (steps_ahead_ > compute.lead || (compute.kept && !has_moved(compute.destination.number)))
      return;
    if (compute.slide) slide(compute.destination.number, *compute.slide);
    for (const Assignment& each : assignments_of(schedule_, piece_, compute)) assign(each);
  }

  void run(const Accumulate& accumulate) {
    ensure(chunks_ != nullptr, "an accumulation is in a loop over chunks");
    for (const Assignment& each : assignments_of(schedule_, piece_, accumulate, *chunks_))
      assign(each);
  }

  void run(const SlidingLoop& loop) {
    int64_t counter = number(program_.counters.back());
    bool follows = counter > 0 && previous_ + 1 == tile_;
    for (steps_ahead_ = follows ? 0 : loop.lead; steps_ahead_ >= 0; --steps_ahead_) {
      counters_[loop.position] = counter + loop.lead - steps_ahead_;
      run(loop.body);
    }
    steps_ahead_ = 0;
  }

  void run(const ChunkLoop& loop) {
    for (const Statement& statement : loop.body) {
      if (const auto* accumulate = std::get_if<Accumulate>(&statement.op))
        assign(start_of(schedule_, piece_, *accumulate));
    }
    chunks_ = &loop;
    for (int64_t chunk = 0; chunk < number(loop.counter.extent()); ++chunk) {
      counters_[loop.counter] = chunk;
      if (loop.length().is_size()) sizes_[loop.length().name()] = number(loop.steps_left());
      if (!loop.skip || !holds_everywhere(mask_test(schedule_, piece_, loop))) run(loop.body);
    }
    chunks_ = nullptr;
  }

  const Schedule& schedule_;
  size_t piece_;
  const Program& program_;
  SizeValues sizes_;
  KernelFrame frame_;
  std::vector<std::byte> scratch_;
  Numbers& runs_;  ///< For each of the piece's points, how often it has run.
  std::map<Index, int64_t> counters_;
  int64_t tile_ = 0;
  int64_t previous_ = -1;
  int64_t steps_ahead_ = 0;
  const ChunkLoop* chunks_ = nullptr;
};

}  // namespace

Tensor interpret(const Schedule& schedule, const std::vector<Tensor>& operands,
                 const SizeValues& sizes, const Dealer& deal) {
  const Kernel& kernel = schedule.kernel;
  KernelFrame tensors = make_frame(kernel, operands, sizes);
  for (size_t piece = 0; piece < kernel.pieces.size(); ++piece) {
    int64_t points = 1;
    for (int64_t extent : evaluate(extents_of(kernel.pieces[piece].axes), sizes))
      points *= std::max<int64_t>(extent, 0);
    Numbers runs(points);
    for (const Numbers& share : deal(evaluate(schedule.tile_count(piece), sizes))) {
      TileMachine machine(schedule, piece, tensors, runs);
      for (int64_t tile : share) machine.run_tile(tile);
    }
    ensure(std::ranges::count(runs, 1) == points, "each point of a piece runs once");
  }
  return tensors.result;
}

}  // namespace insitu::tile
