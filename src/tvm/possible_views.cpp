#include "tvm/possible_views.h"

#include <algorithm>
#include <cstring>
#include <string_view>
#include <unordered_map>

#include "graph/identity_copy.h"
#include "kernel/interpreter.h"

namespace insitu::tvm {
namespace {

/// A chain of strided views adds a home at each step; past this many, precision is given up.
constexpr size_t kMaxHomes = 8;

Indices strides_when_dense(const TensorType& type) { return dense_strides(type.dtype, type.shape); }

bool is_dense(const Home& home, const TensorType& type) {
  const Indices dense = strides_when_dense(type);
  for (size_t d = 0; home.is_exact && d < dense.size(); ++d) {
    if (type.shape[d] != 1 && home.strides[d] != dense[d]) return false;
  }
  return home.is_exact;
}

/// The first point, the last, the far end of each axis, and a point in the middle.
std::vector<Indices> sample_points(const Indices& axes) {
  std::vector<Indices> points(axes.size() + 3, Indices(axes.size(), 0));
  for (size_t d = 0; d < axes.size(); ++d) {
    points[d][d] = points[axes.size()][d] = axes[d].extent() - 1;
    points[axes.size() + 1][d] = floor_div(axes[d].extent(), 2);
  }
  return points;
}

int64_t value_at(const Graph& graph, const Index& index, const Indices& axes,
                 const Indices& point) {
  return graph.typical(substitute(index, axes, point));
}

/// Numbers that nearly any change would show in: small, fractional and extreme, of both signs.
Tensor telling_numbers(DType dtype) {
  std::vector<uint64_t> bits;
  for (const double value : {-3.0, -0.7, 0.0, 0.3, 1.0, 2.5, 100.0}) {
    bits.push_back(number(dtype, value)->bits);
  }
  for (const ScalarOp extreme : {ScalarOp::Min, ScalarOp::Max}) {
    bits.push_back(identity(extreme, dtype)->bits - (is_float(dtype) ? 1 : 0));
  }
  const Tensor numbers = Tensor::allocate(dtype, {std::ssize(bits)});
  const auto width = static_cast<size_t>(size_of(dtype));
  for (size_t i = 0; i < bits.size(); ++i) std::memcpy(numbers.data + i * width, &bits[i], width);
  return numbers;
}

/// Whether `body`, at one point, gives back each of some numbers that stand in for its loads.
bool acts_as_copy(const Graph& graph, const Scalar& body, const Indices& axes,
                  const Indices& point) {
  const Tensor numbers = telling_numbers(body.dtype());
  const TensorType type{body.dtype(), {numbers.shape[0]}};
  const Indices i = make_axes(type.shape);
  const Scalar probe = rewrite(body, [&](const Scalar& node) {
    if (node->is_load()) return load(Source::operand(0), type.dtype, i);
    if (node->op != ScalarOp::IndexValue) return node;
    return integer(DType::I64, value_at(graph, node->indices[0], axes, point));
  });
  const Tensor result = interpret(Kernel{{type}, {}, type, {{i, i, probe}}}, {numbers});
  return std::memcmp(result.data, numbers.data, static_cast<size_t>(numbers.byte_count())) == 0;
}

/// With single constants put in, and with the lookups and reductions that do nothing taken out.
Scalar plain_body(const Graph& graph, const Node& node) {
  const Scalar& body = node.kernel()->pieces[0].body;
  if (body->is_load()) return body;
  return rewrite(body, [&](const Scalar& part) {
    if (part->op == ScalarOp::Load && part->source.kind == Source::Kind::Operand) {
      const auto& constant =
          graph.values[node.operands[static_cast<size_t>(part->source.number)]].constant;
      if (!constant || constant->element_count() != 1) return part;
      uint64_t bits = 0;
      std::memcpy(&bits, constant->data, static_cast<size_t>(constant->byte_count()));
      return constant_bits(constant->dtype, bits);
    }
    if (part->op == ScalarOp::Lookup && part->args[0]->op == ScalarOp::IndexValue) {
      return substitute(part->args[1], part->indices, part->args[0]->indices);
    }
    if (part->op == ScalarOp::Reduce && product(extents_of(part->indices)) == 1) {
      return substitute(part->args[0], part->indices, Indices(part->indices.size(), 0));
    }
    return part;
  });
}

/// Whether a position that the simplifier could not make plain is the row-major one even so.
bool acts_as_reshape(const Graph& graph, const Index& position, const Node& node) {
  const Indices& axes = node.kernel()->pieces[0].axes;
  const Index gap = position - dot(axes, strides_when_dense(node.kernel()->result));
  const std::vector<Indices> points = sample_points(axes);
  return std::all_of(points.begin(), points.end(),
                     [&](const Indices& point) { return value_at(graph, gap, axes, point) == 0; });
}

}  // namespace

Home own_home(const Graph& graph, ValueId value) {
  return {value, 0, strides_when_dense(graph.type(value))};
}

Scalar copied_load(const Graph& graph, const Node& node) {
  const Kernel* kernel = node.kernel();
  if (kernel == nullptr || node.keep_copy || !kernel->is_plain() || !kernel->locals.empty())
    return {};
  Scalar body = plain_body(graph, node);
  while (body->op == ScalarOp::Bitcast) body = body->args[0];
  if (body->is_load()) return body;
  Scalar only;
  bool is_candidate = true;
  bool varies = false;
  visit(body, [&](const Scalar& part) {
    varies = varies || part->op == ScalarOp::IndexValue;
    if (part->op == ScalarOp::Lookup || part->op == ScalarOp::Reduce) is_candidate = false;
    if (!part->is_load()) return;
    if (only && (part->source != only->source || part->indices != only->indices))
      is_candidate = false;
    if (part.dtype() != body.dtype()) is_candidate = false;
    only = part;
  });
  if (!only || !is_candidate) return {};
  const Indices& axes = kernel->pieces[0].axes;
  for (const Indices& point : varies ? sample_points(axes) : std::vector<Indices>(1)) {
    if (!acts_as_copy(graph, body, axes, point)) return {};
  }
  return only;
}

std::optional<Index> position_in(const Home& home, const TensorType& source, const Scalar& load) {
  if (!home.is_exact) return {};
  if (load->op == ScalarOp::Load) return home.offset + dot(load->indices, home.strides);
  return is_dense(home, source) ? std::optional(home.offset + load->indices[0]) : std::nullopt;
}

Homes homes_of_copy(const Graph& graph, const Node& node, const Scalar& load, const Homes& source) {
  const Kernel& kernel = *node.kernel();
  const TensorType& source_type = kernel.type_of(load->source);
  Homes homes;
  bool has_dense = false;
  for (const Home& home : source) {
    const std::optional<Index> position = position_in(home, source_type, load);
    const auto affine = position ? as_affine(*position, kernel.pieces[0].axes) : std::nullopt;
    if (affine) {
      homes.push_back({home.owner, affine->offset, affine->strides});
    } else if (position && is_dense(home, source_type) &&
               acts_as_reshape(graph, *position - home.offset, node)) {
      homes.push_back({home.owner, home.offset, strides_when_dense(kernel.result)});
    } else if (!home.is_exact || source.size() >= kMaxHomes) {
      homes.push_back({.owner = home.owner, .is_exact = false});
    } else {
      continue;
    }
    has_dense = has_dense || is_dense(homes.back(), kernel.result);
  }
  // As a real copy it is dense, which allows views that its other homes would not.
  if (!has_dense && homes.size() < kMaxHomes) homes.push_back(own_home(graph, node.results[0]));
  return homes;
}

ByteSet bytes_touched(const Graph& graph, const Home& home, const TensorType& type,
                      const std::optional<Index>& position, int64_t width) {
  if (!home.is_exact) return make_byte_set(0, graph.type(home.owner).byte_count(), {});
  Indices axes;
  if (position) collect_axes(*position, axes);
  if (const auto plain = position ? as_affine(*position, axes) : std::nullopt) {
    return make_byte_set(plain->offset, width, extents_of(axes), plain->strides);
  }
  return make_byte_set(home.offset, size_of(type.dtype), type.shape, home.strides);
}

IdVector<ValueId, bool> foldable_or_mergeable(const Graph& graph) {
  IdVector<ValueId, bool> marked(graph.values.size());
  IdVector<ValueId, bool> folds(graph.values.size());
  IdVector<ValueId, ValueId> first_equal;
  std::unordered_map<std::string, ValueId> by_meaning;
  for (const ValueId value : graph.values.ids()) {
    first_equal.add(value);
    const std::optional<Tensor>& constant = graph.values[value].constant;
    if (!constant) continue;
    const std::string_view bytes(reinterpret_cast<const char*>(constant->data),
                                 static_cast<size_t>(constant->byte_count()));
    folds[value] = true;
    first_equal[value] =
        by_meaning.emplace(std::to_string(std::hash<std::string_view>()(bytes)), value)
            .first->second;
  }
  for_each_node(graph.body, [&](const Node& node) {
    if (node.results.size() != 1 || !node.blocks().empty()) return;
    const ValueId result = node.results[0];
    const Kernel* kernel = node.kernel();
    std::string meaning = kernel != nullptr ? to_string(*kernel) : node.label;
    folds[result] = true;
    for (const ValueId operand : node.operands) {
      meaning += fmt::format(" {}", first_equal[operand].number);
      folds[result] = folds[result] && folds[operand];
    }
    const bool renames = kernel != nullptr && kernel->is_plain() &&
                         kernel->operands == std::vector{kernel->result} &&
                         is_identity_copy(node, kernel->pieces[0], node.operands[0]);
    first_equal[result] =
        renames ? first_equal[node.operands[0]] : by_meaning.emplace(meaning, result).first->second;
    if (folds[result]) marked[result] = true;
    if (!renames && first_equal[result] != result)
      marked[result] = marked[first_equal[result]] = true;
  });
  return marked;
}

}  // namespace insitu::tvm
