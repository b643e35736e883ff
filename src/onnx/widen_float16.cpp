#include "onnx/widen_float16.h"

#include <algorithm>

namespace insitu::onnx {
namespace {

bool is_choice(const Scalar& x) { return x->op == ScalarOp::Select || x->op == ScalarOp::Guard; }

/// Whether each element is a constant or a copy of an operand's, so that storing it rounds nothing.
bool only_moves(const Scalar& x) {
  if (is_choice(x)) return only_moves(x->args[1]) && only_moves(x->args[2]);
  if (x->op == ScalarOp::Lookup) return only_moves(x->args[1]);
  return x->is_load() || x->op == ScalarOp::Constant || x->op == ScalarOp::Bitcast;
}

bool only_moves(const Kernel& kernel) {
  return std::ranges::all_of(kernel.pieces,
                             [](const Piece& piece) { return only_moves(piece.body); });
}

bool is_rounding(const Scalar& x) { return x->op == ScalarOp::Cast && x.dtype() == DType::F16; }

/// A float16 expression in float32, without its last rounding.
Scalar unrounded(const Scalar& x) {
  if (x->op == ScalarOp::Constant) return number(DType::F32, decode_float(x->bits, DType::F16));
  return cast(DType::F32, is_rounding(x) ? x->args[0] : x);
}

/// The node with float32 for each float16 argument. It keeps its dtype by a rounding, which the
/// node above it takes off again.
Scalar in_float32(const Scalar& x) {
  const auto is_half = [](const Scalar& arg) { return arg.dtype() == DType::F16; };
  if (x->op == ScalarOp::Bitcast || std::ranges::none_of(x->args, is_half)) return x;
  if ((is_choice(x) || x->op == ScalarOp::Lookup) && std::ranges::none_of(x->args, is_rounding)) {
    return x;
  }
  ScalarNode wide = *x;
  if (is_half(x)) wide.dtype = DType::F32;
  for (Scalar& arg : wide.args) {
    if (is_half(arg)) arg = unrounded(arg);
  }
  return cast(x.dtype(), Scalar(std::move(wide)));
}

class Widener {
 public:
  Widener(Graph& graph, std::set<ValueId> rounded) : graph_(graph), rounded_(std::move(rounded)) {}

  void run() {
    for_each_node(graph_.body, [&](const Node& node) { study(node); });
    round_outputs();
    for_each_node(graph_.body, [&](Node& node) {
      if (node.kernel() != nullptr) widen(node);
    });
  }

 private:
  void study(const Node& node) {
    for (const Block* block : node.blocks()) {
      rounded_.insert(block->results.begin(), block->results.end());
    }
    if (node.kernel() == nullptr) {
      rounded_.insert(node.operands.begin(), node.operands.end());
      return;
    }
    read_.insert(node.operands.begin(), node.operands.end());
    const auto is_fixed = [&](ValueId x) {
      return graph_.values[x].constant || fixed_.contains(x);
    };
    if (!std::ranges::all_of(node.operands, is_fixed)) return;
    fixed_.insert(node.results[0]);
    if (std::ranges::any_of(node.operands, [&](ValueId x) { return is_weight(x); })) {
      weights_.insert(node.results[0]);
    }
  }

  /// A constant matrix, or what follows from one and from other constants. A table that is worked
  /// out from vectors, as of positions times frequencies, needs its precision more than its bytes.
  bool is_weight(ValueId x) const {
    if (!graph_.values[x].constant) return weights_.contains(x);
    return std::ranges::count_if(graph_.type(x).shape, [](const Index& n) { return n != 1; }) > 1;
  }

  /// An output that is computed, and that kernels read too, is rounded by a copy of its own. One
  /// that is only put together, as a cache of keys is, stays one tensor.
  void round_outputs() {
    std::vector<Node> copies;
    for (const Node& node : graph_.body.nodes) {
      const Kernel* kernel = node.kernel();
      if (kernel == nullptr || kernel->result.dtype != DType::F16 || !kernel->is_plain() ||
          only_moves(*kernel)) {
        continue;
      }
      const ValueId value = node.results[0];
      if (!read_.contains(value) || std::ranges::count(graph_.body.results, value) == 0) continue;
      const ValueId copy = graph_.values.add(Value(graph_.values[value]));
      graph_.values[value].name = unused_name(graph_.values[value].name + "_float32");
      std::ranges::replace(graph_.body.results, value, copy);
      copies.push_back({copy_kernel(kernel->result), {value}, {copy}, node.label, node.place});
    }
    std::ranges::move(copies, std::back_inserter(graph_.body.nodes));
    rounded_.insert(graph_.body.results.begin(), graph_.body.results.end());
  }

  std::string unused_name(const std::string& name) const {
    for (const ValueId value : graph_.values.ids()) {
      if (graph_.values[value].name == name) return unused_name(name + "_");
    }
    return name;
  }

  void widen(Node& node) {
    Kernel& kernel = *node.kernel();
    const ValueId result = node.results[0];
    bool reads_wide = false;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const TensorType& type = graph_.type(node.operands[i]);
      reads_wide = reads_wide || kernel.operands[i].dtype != type.dtype;
      kernel.operands[i] = type;
    }
    const bool widens = kernel.result.dtype == DType::F16 && !rounded_.contains(result) &&
                        !weights_.contains(result) && (reads_wide || !only_moves(kernel));
    if (widens) kernel.result.dtype = graph_.values[result].type.dtype = DType::F32;
    rewrite_bodies(kernel, [&](const Scalar& x) {
      if (x->op != ScalarOp::Load) return in_float32(x);
      if (x.dtype() != DType::F16) return x;
      return cast(DType::F16, load(x->source, kernel.type_of(x->source).dtype, x->indices));
    });
    for (Piece& piece : kernel.pieces) {
      if (widens) piece.body = unrounded(piece.body);
    }
  }

  Graph& graph_;
  std::set<ValueId> rounded_;
  std::set<ValueId> read_;   ///< By kernels.
  std::set<ValueId> fixed_;  ///< Results that follow from constants alone.
  std::set<ValueId> weights_;
};

}  // namespace

void widen_float16(Graph& graph, std::set<ValueId> rounded) {
  Widener(graph, std::move(rounded)).run();
  verify(graph);
}

}  // namespace insitu::onnx
