#include "kernel/interpreter.h"

#include <algorithm>
#include <cstring>

#include "kernel/lane_program.h"
#include "kernel/stream_copy.h"
#include "support/arithmetic.h"
#include "support/interruption.h"
#include "support/pages.h"

namespace insitu {
namespace {

/// Enough points to hide the cost of choosing a step, and few enough to stay in the cache.
constexpr int64_t kMostLanes = 256;

class LaneMachine {
 public:
  LaneMachine(LaneProgram program, size_t width)
      : program_(std::move(program)), width_(width), lanes_(program_.registers * width) {
    run(LaneProgram::kSetUp, width);
  }

  Lane* lanes(int number) { return number < 0 ? nullptr : &lanes_[number * width_]; }

  void run(size_t block, size_t count) {
    allow_interruption_rarely();
    for (const LaneStep& step : program_.blocks[block]) execute(step, count);
  }

 private:
  using Kind = LaneStep::Kind;

  void execute(const LaneStep& step, size_t count) {
    const Lane* a = lanes(step.a);
    const Lane* b = lanes(step.b);
    const Lane* c = lanes(step.c);
    Lane* out = lanes(step.out);
    const auto number = static_cast<Lane>(step.number);
    switch (step.kind) {
      case Kind::Fill:
        std::fill_n(out, count, number);
        return;
      case Kind::Apply:
        return apply_lanes(step.op, step.dtype, step.argument, a, b, {out, count});
      case Kind::Stride:
        for (size_t i = 0; i < count; ++i) out[i] = a[i] + b[i] * number;
        return;
      case Kind::FloorDiv:
        for (size_t i = 0; i < count; ++i) {
          out[i] = floor_divide(static_cast<int64_t>(a[i]), static_cast<int64_t>(b[i]));
        }
        return;
      case Kind::Select:
        for (size_t i = 0; i < count; ++i) out[i] = c[i] != 0 ? a[i] : b[i];
        return;
      case Kind::CheckData:
      case Kind::CheckIndex:
        return check(step, count);
      case Kind::Load:
        return read(step, count);
      case Kind::Store:
        return write(step, count);
      case Kind::Loop:
        for (Lane trip = 0; trip < number; ++trip) {
          std::fill_n(out, count, trip);
          run(step.body, count);
        }
        return;
    }
  }

  void check(const LaneStep& step, size_t count) {
    const Lane* positions = lanes(step.a);
    const Lane* mask = lanes(step.mask);
    for (size_t i = 0; i < count; ++i) {
      const auto position = static_cast<int64_t>(positions[i]);
      if ((position >= 0 && position < step.number) || (mask != nullptr && mask[i] == 0)) continue;
      const std::string message =
          fmt::format("index {} is out of range for a dimension of size {}", position, step.number);
      if (step.kind == Kind::CheckData) throw Error(message, {}, ErrorCode::InvalidArgument);
      throw InternalError("a kernel leaves its tensor: " + message);
    }
  }

  void read(const LaneStep& step, size_t count) {
    const Lane* offsets = lanes(step.a);
    const Lane* mask = lanes(step.mask);
    Lane* out = lanes(step.out);
    with_word_of(step.dtype, [&, data = step.data](auto zero) {
      for (size_t i = 0; i < count; ++i) {
        auto word = zero;
        if (mask == nullptr || mask[i] != 0) {
          std::memcpy(&word, data + static_cast<int64_t>(offsets[i]), sizeof word);
        }
        out[i] = word;
      }
    });
    if (step.dtype != DType::Bool) return;
    for (size_t i = 0; i < count; ++i) out[i] = std::min<Lane>(out[i], 1);
  }

  void write(const LaneStep& step, size_t count) {
    const Lane* offsets = lanes(step.a);
    const Lane* values = lanes(step.b);
    with_word_of(step.dtype, [=, data = step.data](auto zero) {
      for (size_t i = 0; i < count; ++i) {
        const auto word = static_cast<decltype(zero)>(values[i]);
        std::memcpy(data + static_cast<int64_t>(offsets[i]), &word, sizeof word);
      }
    });
  }

  LaneProgram program_;
  size_t width_;
  std::vector<Lane> lanes_;
};

/// Some of a piece's axes, whose points are numbered in row-major order.
class PointSpace {
 public:
  void add_outer(int axis, int64_t extent) {
    axes_.push_back({axis, extent, size_});
    size_ = checked_multiply(size_, extent);
  }
  int64_t size() const { return size_; }

  /// Puts the points from `first` on in the lanes.
  void spread(int64_t first, int64_t count, LaneMachine& machine) const {
    for (const Axis& axis : axes_) {
      Lane* lanes = machine.lanes(axis.number);
      int64_t value = first / axis.stride % axis.extent;
      int64_t left = axis.stride - first % axis.stride;
      for (int64_t i = 0; i < count; ++i) {
        lanes[i] = value;
        if (--left > 0) continue;
        left = axis.stride;
        if (++value == axis.extent) value = 0;
      }
    }
  }

  /// Puts one point in every lane.
  void repeat(int64_t point, int64_t count, LaneMachine& machine) const {
    for (const Axis& axis : axes_) {
      std::fill_n(machine.lanes(axis.number), count, point / axis.stride % axis.extent);
    }
  }

 private:
  struct Axis {
    int number;
    int64_t extent;
    int64_t stride;
  };
  std::vector<Axis> axes_;
  int64_t size_ = 1;
};

/// The elements of `tensor` at `indices`, as a tensor over `axes`, if they lie at plain strides.
std::optional<Tensor> strided_view(const Tensor& tensor, const Indices& indices,
                                   const Indices& axes, const KernelFrame& frame) {
  for (size_t d = 0; d < indices.size(); ++d) {
    if (!frame.is_within(indices[d], tensor.shape.at(d))) return std::nullopt;
  }
  const Indices strides(tensor.strides.begin(), tensor.strides.end());
  const std::optional<Affine> affine = as_affine(dot(indices, strides), axes);
  if (!affine) return std::nullopt;
  return Tensor{tensor.dtype, evaluate(extents_of(axes), *frame.sizes),
                evaluate(affine->strides, *frame.sizes),
                tensor.data + evaluate(affine->offset, *frame.sizes), tensor.owner};
}

bool run_as_copy(const Piece& piece, const KernelFrame& frame, const Tensor& destination) {
  const ScalarNode& body = *piece.body;
  if (body.op != ScalarOp::Load || body.source == Source::result() || !piece.lookups.empty() ||
      !piece.sequential.empty()) {
    return false;
  }
  const auto from = strided_view(frame.tensor(body.source), body.indices, piece.axes, frame);
  const auto to = strided_view(destination, piece.write, piece.axes, frame);
  if (!from || !to) return false;
  stream_elements(*from, *to);
  return true;
}

/// A float32 matrix product, in the order of operations that the lanes would keep.
bool run_as_product(const Piece& piece, const KernelFrame& frame, const Tensor& destination) {
  if (!is_matrix_product(piece) || !destination.is_dense() ||
      destination.shape != evaluate(extents_of(piece.axes), *frame.sizes))
    return false;
  const Index& inner = piece.body->indices[0];
  const std::vector<Scalar>& factors = piece.body->args[0]->args;
  Indices rows(piece.axes.begin(), piece.axes.end() - 1);
  rows.push_back(inner);
  auto left = strided_view(frame.tensor(factors[0]->source), factors[0]->indices, rows, frame);
  auto right = strided_view(frame.tensor(factors[1]->source), factors[1]->indices,
                            {inner, piece.axes.back()}, frame);
  if (!left || !right) return false;
  const Tensor a = left->clone();
  const Tensor b = right->clone();
  const int64_t depth = b.shape[0];
  const int64_t columns = b.shape[1];
  for (int64_t row = 0; row < destination.element_count() / columns; ++row) {
    allow_interruption();
    float* sums = reinterpret_cast<float*>(destination.data) + row * columns;
    std::fill_n(sums, columns, 0.0F);
    for (int64_t k = 0; k < depth; ++k) {
      const float factor = reinterpret_cast<const float*>(a.data)[row * depth + k];
      const float* line = reinterpret_cast<const float*>(b.data) + k * columns;
      for (int64_t j = 0; j < columns; ++j) sums[j] += factor * line[j];
    }
  }
  return true;
}

/// A large one has pages of its own, since the heap would keep those of each replaced weight.
Tensor allocate_result(DType dtype, std::vector<int64_t> shape) {
  constexpr int64_t kLargeBytes = 128 << 10;
  Tensor result = Tensor::over(dtype, std::move(shape), nullptr);
  const int64_t bytes = result.byte_count();
  result.owner = bytes >= kLargeBytes ? allocate_pages(bytes, true) : allocate_bytes(bytes);
  result.data = static_cast<std::byte*>(result.owner.get());
  return result;
}

void densify_byte_sources(const Kernel& kernel, std::vector<Tensor>& operands) {
  for_each_body(kernel, [&](const Scalar& body) {
    visit(body, [&](const Scalar& node) {
      if (node->op != ScalarOp::LoadBytes || node->source.kind != Source::Kind::Operand) return;
      Tensor& operand = operands.at(node->source.number);
      if (!operand.is_dense()) operand = operand.clone();
    });
  });
}

}  // namespace

bool is_matrix_product(const Piece& piece) {
  const ScalarNode& sum = *piece.body;
  if (sum.op != ScalarOp::Reduce || sum.reducer != ScalarOp::Add || sum.dtype != DType::F32 ||
      sum.indices.size() != 1 || sum.args[0]->op != ScalarOp::Mul || piece.axes.size() < 2 ||
      piece.write != piece.axes || !piece.lookups.empty() || !piece.sequential.empty()) {
    return false;
  }
  const auto is_load_along = [&](const Scalar& factor, Indices axes) {
    const size_t count = axes.size();
    for (const Index& index : factor->indices) collect_axes(index, axes);
    return factor->op == ScalarOp::Load && factor->source.kind == Source::Kind::Operand &&
           axes.size() == count;
  };
  Indices rows = piece.axes;
  rows.back() = sum.indices[0];
  return is_load_along(sum.args[0]->args[0], rows) &&
         is_load_along(sum.args[0]->args[1], {sum.indices[0], piece.axes.back()});
}

int64_t evaluate(const Index& index, const SizeValues& sizes) {
  if (index.is_constant()) return index.constant_term();
  return evaluate(index, [&](const AtomNode& size) {
    const auto found = sizes.find(size.name);
    ensure(found != sizes.end(), "every size has a value");
    return found->second;
  });
}

std::vector<int64_t> evaluate(const Indices& shape, const SizeValues& sizes) {
  std::vector<int64_t> values;
  values.reserve(shape.size());
  for (const Index& dimension : shape) values.push_back(evaluate(dimension, sizes));
  return values;
}

KernelFrame make_frame(const Kernel& kernel, const std::vector<Tensor>& operands,
                       const SizeValues& sizes) {
  ensure(operands.size() == kernel.operands.size(), "a kernel gets all of its operands");
  allow_interruption();
  KernelFrame frame{
      .operands = operands,
      .result = allocate_result(kernel.result.dtype, evaluate(kernel.result.shape, sizes)),
      .sizes = &sizes};
  densify_byte_sources(kernel, frame.operands);
  return frame;
}

void interpret(const Piece& piece, const KernelFrame& frame, const Tensor& destination) {
  PointSpace parallel;
  PointSpace ordered;
  for (size_t i = piece.axes.size(); i-- > 0;) {
    const int64_t extent = evaluate(piece.axes[i].extent(), *frame.sizes);
    if (extent <= 0) return;
    const bool in_order = std::count(piece.sequential.begin(), piece.sequential.end(), i) > 0;
    (in_order ? ordered : parallel).add_outer(static_cast<int>(i), extent);
  }
  if (run_as_copy(piece, frame, destination) || run_as_product(piece, frame, destination)) return;

  const int64_t width = std::min(kMostLanes, parallel.size());
  LaneMachine machine(compile_lanes(piece, frame, destination), width);
  for (int64_t first = 0; first < parallel.size(); first += width) {
    const int64_t count = std::min(width, parallel.size() - first);
    parallel.spread(first, count, machine);
    for (int64_t point = 0; point < ordered.size(); ++point) {
      ordered.repeat(point, count, machine);
      machine.run(LaneProgram::kPoint, count);
    }
  }
}

Tensor interpret(const Kernel& kernel, const std::vector<Tensor>& operands,
                 const SizeValues& sizes) {
  KernelFrame frame = make_frame(kernel, operands, sizes);
  for (const Stage& stage : kernel.locals) {
    Tensor local = Tensor::allocate(stage.body.dtype(), evaluate(extents_of(stage.axes), sizes));
    interpret({.axes = stage.axes, .write = stage.axes, .body = stage.body}, frame, local);
    frame.locals.push_back(std::move(local));
  }
  for (const Piece& piece : kernel.pieces) interpret(piece, frame, frame.result);
  return frame.result;
}

}  // namespace insitu
