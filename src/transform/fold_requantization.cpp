#include "transform/derived_values.h"
#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

/// No scale or bias that such a factor multiplies comes near to overflowing.
constexpr double kLargestFactor = 1 << 30;

/// Multiplies the constants in an epilogue, in place of its result.
class Rescaler {
 public:
  Rescaler(Editor& editor, DerivedValues& derived, const Indices& axes, Scalar factor)
      : editor_(editor), derived_(derived), axes_(axes), factor_(std::move(factor)) {}

  bool can_rescale(const Scalar& x) const {
    if (is_stored(x)) return true;
    if (x->op == ScalarOp::Mul) return is_stored(x->args[1]);
    return (x->op == ScalarOp::Add || x->op == ScalarOp::Min || x->op == ScalarOp::Max) &&
           can_rescale(x->args[0]) && can_rescale(x->args[1]);
  }

  Scalar rescaled(const Scalar& x) {
    if (x->op == ScalarOp::Constant) return simplify_node(x * factor_);
    if (is_stored(x)) return derived_.load(axes_used_by(x, axes_), x * factor_, "rescaled");
    Scalar first = x->op == ScalarOp::Mul ? x->args[0] : rescaled(x->args[0]);
    return binary(x->op, first, rescaled(x->args[1]));
  }

 private:
  /// A number, or a constant along one axis.
  bool is_stored(const Scalar& x) const {
    if (x->op != ScalarOp::Load) return x->op == ScalarOp::Constant;
    Indices used;
    for (const Index& index : x->indices) collect_axes(index, used);
    return reads_operand(x) && editor_.is_constant(value_read(x)) && used.size() == 1 &&
           used == axes_used_by(x, axes_) && used[0].extent().is_constant();
  }

  Editor& editor_;
  DerivedValues& derived_;
  const Indices& axes_;
  Scalar factor_;
};

}  // namespace

void fold_requantization(Graph& graph, const OptimizeOptions& /*options*/) {
  Editor editor(graph);
  DerivedValues derived(editor);
  editor.expand_kernels([&](Node& node, std::vector<Node>& before) {
    if (plain_piece(node) == nullptr || !contains(plain_piece(node)->body, ScalarOp::Round)) return;
    Piece& piece = node.kernel()->pieces[0];
    derived.start(node, before);
    piece.body = rewrite(piece.body, [&](const Scalar& x) {
      if (x->op != ScalarOp::Round || x.dtype() != DType::F32 || x->args[0]->op != ScalarOp::Mul)
        return x;
      const Scalar& value = x->args[0]->args[0];
      const Scalar& factor = x->args[0]->args[1];
      double size = factor->op == ScalarOp::Constant ? decode_float(factor->bits, DType::F32) : 0;
      Rescaler rescaler(editor, derived, piece.axes, factor);
      bool suits = size * kLargestFactor > 1 && size < kLargestFactor && sums_products(value) &&
                   rescaler.can_rescale(value);
      return suits ? unary(ScalarOp::Round, rescaler.rescaled(value)) : x;
    });
    editor.update_operands(node);
  });
  editor.finish();
}

}  // namespace insitu::passes
