#include "kernel/lane_program.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "support/arithmetic.h"

namespace insitu {
namespace {

/// Doubles cannot overflow, and are exact at every size that a tensor can have.
struct IndexRange {
  double low = 0;
  double high = 0;
};

constexpr IndexRange kAnyIndex{-0x1p63, 0x1p63};

IndexRange range_at_sizes(const Index& index, const SizeValues& sizes);

IndexRange range_at_sizes(const Atom& atom, const SizeValues& sizes) {
  if (!atom->uses_axes) {
    const auto value = static_cast<double>(evaluate(Index(atom), sizes));
    return {value, value};
  }
  const IndexRange a = range_at_sizes(atom->left, sizes);
  if (atom->kind == AtomKind::Axis) return {0, a.high - 1};
  const IndexRange b = range_at_sizes(atom->right, sizes);
  if (atom->kind == AtomKind::Min) return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (atom->kind == AtomKind::Max) return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (b.low < 1 || b.low != b.high) return kAnyIndex;
  if (atom->kind == AtomKind::Mod) return {0, b.high - 1};
  return {std::floor(a.low / b.low), std::floor(a.high / b.low)};
}

IndexRange range_at_sizes(const Index& index, const SizeValues& sizes) {
  const auto constant = static_cast<double>(index.constant_term());
  IndexRange sum{constant, constant};
  for (const Term& term : index.terms()) {
    const auto coefficient = static_cast<double>(term.coefficient);
    IndexRange a{coefficient, coefficient};
    for (const Atom& atom : term.atoms) {
      const IndexRange b = range_at_sizes(atom, sizes);
      const auto corners = {a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high};
      a = {std::min(corners), std::max(corners)};
    }
    sum = {sum.low + a.low, sum.high + a.high};
  }
  return sum;
}

/// Equal steps are made once, each in the outermost loop in which its arguments are known.
class LaneCompiler {
 public:
  explicit LaneCompiler(const KernelFrame& frame) : frame_(frame) { program_.blocks.resize(2); }

  LaneProgram compile(const Piece& piece, const Tensor& destination) {
    for (const Index& axis : piece.axes) scopes_.back().axes[axis.as_atom()->id] = new_register(1);
    for (const LookupAxis& found : piece.lookups) {
      const int position = convert(compile(found.position), found.position.dtype(), DType::I64);
      bind_position(found.axis, position);
    }
    const int value = compile(piece.body);
    append({.kind = Kind::Store,
            .dtype = destination.dtype,
            .a = byte_offset(piece.write, destination),
            .b = value,
            .data = destination.data});
    program_.registers = depth_.size();
    return std::move(program_);
  }

 private:
  using Kind = LaneStep::Kind;

  /// The inside of a Guard, a Lookup or a Reduce.
  struct Scope {
    int mask = -1;
    std::map<int64_t, int> axes;
    std::unordered_map<const ScalarNode*, int> compiled;
  };

  int new_register(size_t depth) {
    depth_.push_back(depth);
    return static_cast<int>(depth_.size()) - 1;
  }

  void append(const LaneStep& step) { program_.blocks[open_.back()].push_back(step); }

  int emit(LaneStep step, size_t depth = 0) {
    const auto [entry, is_new] = emitted_.try_emplace(step, -1);
    if (!is_new) return entry->second;
    for (const int argument : {step.a, step.b, step.c, step.mask}) {
      if (argument >= 0) depth = std::max(depth, depth_[argument]);
    }
    step.out = new_register(depth);
    program_.blocks[open_[depth]].push_back(step);
    return entry->second = step.out;
  }

  int constant(int64_t value) { return emit({.kind = Kind::Fill, .number = value}); }

  int apply(ScalarOp op, DType dtype, int a, int b = -1) {
    return emit({.kind = Kind::Apply, .op = op, .dtype = dtype, .argument = dtype, .a = a, .b = b});
  }

  int convert(int a, DType from, DType to) {
    if (from == to) return a;
    return emit({.kind = Kind::Apply, .op = ScalarOp::Cast, .dtype = to, .argument = from, .a = a});
  }

  int mask() const { return scopes_.back().mask; }
  void open_scope(int mask) { scopes_.push_back({.mask = mask, .axes = scopes_.back().axes}); }

  int compile(const AtomNode& atom) {
    if (atom.kind == AtomKind::Axis) {
      const auto found = scopes_.back().axes.find(atom.id);
      ensure(found != scopes_.back().axes.end(), "every axis of a kernel is bound");
      return found->second;
    }
    const int a = compile(atom.left);
    const int b = compile(atom.right);
    if (atom.kind == AtomKind::Min) return apply(ScalarOp::Min, DType::I64, a, b);
    if (atom.kind == AtomKind::Max) return apply(ScalarOp::Max, DType::I64, a, b);
    const int quotient = emit({.kind = Kind::FloorDiv, .a = a, .b = b});
    if (atom.kind == AtomKind::FloorDiv) return quotient;
    const int whole = apply(ScalarOp::Mul, DType::I64, quotient, b);
    return emit({.kind = Kind::Stride, .a = a, .b = whole, .number = -1});
  }

  int compile(const Index& index) {
    int64_t offset = index.constant_term();
    std::vector<std::pair<int, int64_t>> strided;
    for (const Term& term : index.terms()) {
      int64_t stride = term.coefficient;
      int factor = -1;
      for (const Atom& atom : term.atoms) {
        if (atom->uses_axes) {
          const int next = compile(*atom);
          factor = factor < 0 ? next : apply(ScalarOp::Mul, DType::I64, factor, next);
        } else {
          stride = checked_multiply(stride, evaluate(Index(atom), *frame_.sizes));
        }
      }
      if (factor < 0) {
        offset = checked_add(offset, stride);
      } else {
        strided.emplace_back(factor, stride);
      }
    }
    if (offset == 0 && strided.size() == 1 && strided[0].second == 1) return strided[0].first;
    // Outer terms first, so that their partial sum stays out of inner loops.
    std::stable_sort(strided.begin(), strided.end(), [&](const auto& a, const auto& b) {
      return depth_[a.first] < depth_[b.first];
    });
    int sum = constant(offset);
    for (const auto& [factor, stride] : strided) {
      sum = emit({.kind = Kind::Stride, .a = sum, .b = factor, .number = stride});
    }
    return sum;
  }

  void check_index(const Index& index, int64_t extent) {
    if (frame_.is_within(index, extent)) return;
    emit({.kind = Kind::CheckIndex, .a = compile(index), .mask = mask(), .number = extent});
  }

  int byte_offset(const Indices& indices, const Tensor& tensor) {
    ensure(indices.size() == tensor.shape.size(), "an access has an index for each dimension");
    for (size_t d = 0; d < indices.size(); ++d) check_index(indices[d], tensor.shape[d]);
    return compile(dot(indices, Indices(tensor.strides.begin(), tensor.strides.end())));
  }

  int compile_load(const ScalarNode& node) {
    const Tensor& tensor = frame_.tensor(node.source);
    int offset = -1;
    if (node.op == ScalarOp::Load) {
      ensure(node.dtype == tensor.dtype, "a load has its tensor's dtype");
      offset = byte_offset(node.indices, tensor);
    } else {
      check_index(node.indices[0], tensor.byte_count() - size_of(node.dtype) + 1);
      offset = compile(node.indices[0]);
    }
    const bool changes = node.source == Source::result();
    return emit(
        {.kind = Kind::Load, .dtype = node.dtype, .a = offset, .mask = mask(), .data = tensor.data},
        changes ? 1 : 0);
  }

  void bind_position(const Index& axis, int position) {
    const int64_t extent = evaluate(axis.extent(), *frame_.sizes);
    emit({.kind = Kind::CheckData, .a = position, .mask = mask(), .number = extent});
    scopes_.back().axes[axis.as_atom()->id] = position;
  }

  int compile_lookup(const ScalarNode& node) {
    const int position = compile(node.args[0]);
    open_scope(mask());
    bind_position(node.indices[0], position);
    const int found = compile(node.args[1]);
    scopes_.pop_back();
    return found;
  }

  int compile_where(int condition, const Scalar& value) {
    open_scope(mask() < 0 ? condition : apply(ScalarOp::And, DType::Bool, mask(), condition));
    const int result = compile(value);
    scopes_.pop_back();
    return result;
  }

  int compile_choice(const ScalarNode& node) {
    const int condition = compile(node.args[0]);
    const bool guarded = node.op == ScalarOp::Guard;
    const int a = guarded ? compile_where(condition, node.args[1]) : compile(node.args[1]);
    const int b = guarded
                      ? compile_where(apply(ScalarOp::Not, DType::Bool, condition), node.args[2])
                      : compile(node.args[2]);
    return emit({.kind = Kind::Select, .a = a, .b = b, .c = condition});
  }

  /// Wraps what `body` appends in a loop for each axis.
  void compile_loops(std::span<const Index> axes, const std::function<void()>& body) {
    if (axes.empty()) return body();
    const LaneStep loop{.kind = Kind::Loop,
                        .number = evaluate(axes[0].extent(), *frame_.sizes),
                        .body = program_.blocks.size(),
                        .out = new_register(open_.size())};
    program_.blocks.emplace_back();
    open_.push_back(loop.body);
    scopes_.back().axes[axes[0].as_atom()->id] = loop.out;
    compile_loops(axes.subspan(1), body);
    open_.pop_back();
    append(loop);
  }

  int compile_reduce(const ScalarNode& node) {
    // A sum may be taken in any order, and in double it is nearest to all of them.
    const bool is_float_sum = node.reducer == ScalarOp::Add && is_float(node.dtype);
    const DType dtype = is_float_sum ? DType::F64 : node.dtype;
    const int total = new_register(open_.size() - 1);
    const auto start = static_cast<int64_t>(identity(node.reducer, dtype)->bits);
    append({.kind = Kind::Fill, .number = start, .out = total});
    const bool is_empty =
        std::any_of(node.indices.begin(), node.indices.end(),
                    [&](const Index& i) { return evaluate(i.extent(), *frame_.sizes) <= 0; });
    if (is_empty) return convert(total, dtype, node.dtype);
    open_scope(mask());
    compile_loops(node.indices, [&] {
      append({.kind = Kind::Apply,
              .op = node.reducer,
              .dtype = dtype,
              .argument = dtype,
              .a = total,
              .b = convert(compile(node.args[0]), node.dtype, dtype),
              .out = total});
    });
    scopes_.pop_back();
    return convert(total, dtype, node.dtype);
  }

  int compile_node(const ScalarNode& node) {
    switch (node.op) {
      case ScalarOp::Constant:
        return constant(static_cast<int64_t>(node.bits));
      case ScalarOp::IndexValue:
        return compile(node.indices[0]);
      case ScalarOp::Load:
      case ScalarOp::LoadBytes:
        return compile_load(node);
      case ScalarOp::Lookup:
        return compile_lookup(node);
      case ScalarOp::Reduce:
        return compile_reduce(node);
      case ScalarOp::Select:
      case ScalarOp::Guard:
        return compile_choice(node);
      default:
        return emit({.kind = Kind::Apply,
                     .op = node.op,
                     .dtype = node.dtype,
                     .argument = node.args[0].dtype(),
                     .a = compile(node.args[0]),
                     .b = node.args.size() > 1 ? compile(node.args[1]) : -1});
    }
  }

  int compile(const Scalar& scalar) {
    const auto found = scopes_.back().compiled.find(scalar.get());
    if (found != scopes_.back().compiled.end()) return found->second;
    const int result = compile_node(*scalar);
    return scopes_.back().compiled[scalar.get()] = result;
  }

  const KernelFrame& frame_;
  LaneProgram program_;
  std::vector<size_t> open_{LaneProgram::kSetUp, LaneProgram::kPoint};
  std::vector<size_t> depth_;  ///< For each register, the position in `open_` of its block.
  std::vector<Scope> scopes_{1};
  std::map<LaneStep, int> emitted_;
};

}  // namespace

const Tensor& KernelFrame::tensor(Source source) const {
  if (source == Source::result()) return result;
  return (source.kind == Source::Kind::Local ? locals : operands).at(source.number);
}

bool KernelFrame::is_within(const Index& index, int64_t extent) const {
  const IndexRange range = range_at_sizes(index, *sizes);
  return range.low >= 0 && range.high < static_cast<double>(extent);
}

LaneProgram compile_lanes(const Piece& piece, const KernelFrame& frame, const Tensor& destination) {
  return LaneCompiler(frame).compile(piece, destination);
}

}  // namespace insitu
