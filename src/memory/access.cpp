#include "memory/access.h"

#include <algorithm>
#include <map>

namespace insitu::memory {
namespace {

using Ties = std::vector<std::pair<Index, Index>>;

Indices without_unit_axes(Indices indices) {
  for (Index& index : indices) {
    index = substitute(index, [](const Index& variable) -> std::optional<Index> {
      if (variable.is_axis() && variable.extent() == 1) return Index(0);
      return std::nullopt;
    });
  }
  return indices;
}

bool is_bare_load(const Scalar& body, const Kernel& kernel) {
  if (body->op == ScalarOp::Bitcast) return is_bare_load(body->args[0], kernel);
  if (!body->is_load() || body->source.kind != Source::Kind::Operand) return false;
  // Any byte becomes 0 or 1 on its way to a bool.
  return body.dtype() != DType::Bool || kernel.type_of(body->source).dtype == DType::Bool;
}

/// Gathers a piece's loads, following them through the local stages.
class ReadCollector {
 public:
  ReadCollector(const Node& node, const Piece& piece)
      : node_(node), kernel_(*node.kernel()), followed_(kernel_.locals.size()) {
    Ties own;
    for (const Index& axis : piece.axes) own.emplace_back(axis, axis);
    collect(piece.body, own, false);
    for (const LookupAxis& lookup : piece.lookups) collect(lookup.position, own, false);
    if (!reads_stages_) return;
    for (size_t stage = kernel_.locals.size(); stage-- > 0;) {
      collect(kernel_.locals[stage].body, ties_of(stage), true);
    }
  }

  std::vector<Access> take() { return std::move(reads_); }

 private:
  void collect(const Scalar& body, const Ties& ties, bool staged) {
    visit(body, [&](const Scalar& load) {
      if (!load->is_load()) return;
      if (load->source.kind == Source::Kind::Local) follow(*load, ties);
      if (load->source.kind != Source::Kind::Operand) return;
      reads_.push_back({.value = node_.operands[load->source.number],
                        .indices = without_unit_axes(load->indices),
                        .width = size_of(load.dtype()),
                        .by_byte = load->op == ScalarOp::LoadBytes,
                        .staged = staged,
                        .ties = staged ? ties : Ties{}});
    });
  }

  /// Keeps, for each dimension of a stage, the piece's axis that all its readers so far agree on.
  void follow(const ScalarNode& load, const Ties& ties) {
    reads_stages_ = true;
    std::vector<std::optional<Index>> axes(kernel_.locals[load.source.number].axes.size());
    for (size_t d = 0; d < axes.size() && load.op == ScalarOp::Load; ++d) {
      for (const auto& [own, tied] : ties) {
        if (load.indices[d] == own) axes[d] = tied;
      }
    }
    auto& agreed = followed_[load.source.number];
    if (!agreed) agreed = axes;
    for (size_t d = 0; d < axes.size(); ++d) {
      if ((*agreed)[d] != axes[d]) (*agreed)[d].reset();
    }
  }

  Ties ties_of(size_t stage) const {
    Ties ties;
    const auto& agreed = followed_[stage];
    // A stage that only other pieces read is tied to nothing here.
    if (!agreed || kernel_.pieces.size() > 1) return ties;
    for (size_t d = 0; d < agreed->size(); ++d) {
      const auto& axis = (*agreed)[d];
      if (axis && std::count(agreed->begin(), agreed->end(), axis) == 1) {
        ties.emplace_back(kernel_.locals[stage].axes[d], *axis);
      }
    }
    return ties;
  }

  const Node& node_;
  const Kernel& kernel_;
  std::vector<std::optional<std::vector<std::optional<Index>>>> followed_;
  std::vector<Access> reads_;
  bool reads_stages_ = false;
};

Access access_to_all(const Graph& graph, ValueId value) {
  const TensorType& type = graph.type(value);
  return {value, without_unit_axes(make_axes(type.shape)), size_of(type.dtype)};
}

}  // namespace

std::vector<Step> steps_of_kernel(const Graph& graph, const Node& node, const AxisCutter& cuts) {
  const Kernel& kernel = *node.kernel();
  ValueId result = node.results[0];
  std::vector<Step> steps;
  for (size_t p = 0; p < kernel.pieces.size(); ++p) {
    const Piece& piece = kernel.pieces[p];
    Step step{.node = &node,
              .piece = p,
              .write = {result, without_unit_axes(piece.write), size_of(graph.type(result).dtype)},
              .reads = ReadCollector(node, piece).take(),
              .is_copy = piece.lookups.empty() && is_bare_load(piece.body, kernel)};
    for (size_t d = 0; d < piece.axes.size(); ++d) {
      const Index& axis = piece.axes[d];
      if (axis.extent() == 1) continue;
      step.axes.push_back(axis);
      if (cuts(p, d)) step.tiled.push_back(axis);
    }
    steps.push_back(std::move(step));
  }
  return steps;
}

Step step_of_builtin(const Graph& graph, const Node& node) {
  Step step{.node = &node, .write = access_to_all(graph, node.results[0]), .is_builtin = true};
  for (ValueId operand : node.operands) step.reads.push_back(access_to_all(graph, operand));
  return step;
}

Index Sweep::stride_of(const Index& axis) const {
  auto found = std::find(axes.begin(), axes.end(), axis);
  return found == axes.end() ? Index(0) : strides[found - axes.begin()];
}

std::optional<Index> address_of(const Access& access, const TensorType& type,
                                const Region& region) {
  if (!access.by_byte) return region.offset + dot(access.indices, region.strides);
  if (is_row_major(type, region)) return region.offset + access.indices[0];
  auto element = exact_div(access.indices[0], access.width);
  if (!element || access.width != size_of(type.dtype)) return std::nullopt;
  return region.offset + dot(delinearize(*element, type.shape), region.strides);
}

std::optional<Sweep> sweep_of(const Access& access, const TensorType& type, const Region& region) {
  auto address = address_of(access, type, region);
  if (!address) return std::nullopt;
  Indices axes;
  collect_axes(*address, axes);
  auto affine = as_affine(*address, axes);
  if (!affine) return std::nullopt;
  return Sweep{std::move(axes), std::move(affine->offset), std::move(affine->strides)};
}

ByteSet bytes_of(const Sweep& sweep, int64_t width) {
  return make_byte_set(sweep.offset, width, extents_of(sweep.axes), sweep.strides);
}

ByteSet bytes_of(const TensorType& type, const Region& region) {
  return make_byte_set(region.offset, size_of(type.dtype), type.shape, region.strides);
}

Region canonical(const TensorType& type, Region region) {
  Index next = size_of(type.dtype);
  for (size_t d = type.rank(); d-- > 0;) {
    if (type.shape[d] == 1) region.strides[d] = next;
    next = region.strides[d] * type.shape[d];
  }
  return region;
}

bool is_row_major(const TensorType& type, const Region& region) {
  return canonical(type, region).strides == dense_strides(type.dtype, type.shape);
}

}  // namespace insitu::memory
