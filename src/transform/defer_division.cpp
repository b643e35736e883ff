#include <algorithm>

#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

bool is_operand_load(const Scalar& node) {
  return node->op == ScalarOp::Load && reads_operand(node);
}

bool is_nan_test(const Scalar& node, const Scalar& of) {
  const Scalar& same = node->op == ScalarOp::Not ? node->args[0] : node;
  return node->op == ScalarOp::Not && same->op == ScalarOp::Equal &&
         same->args[0].get() == of.get() && same->args[1].get() == of.get();
}

class DivisionMover {
 public:
  explicit DivisionMover(Graph& graph) : editor_(graph), definitions_(graph.values.size()) {}

  void run() {
    for_each_node(editor_.graph().body, [&](Node& node) {
      if (plain_piece(node) == nullptr) return;
      definitions_[node.results[0]] = plain_piece(node);
      Piece& piece = node.kernel()->pieces[0];
      auto contraction = find_contraction(editor_, piece);
      if (Scalar moved = contraction ? move_out(*contraction) : Scalar()) {
        piece.body = replace_node(piece.body, contraction->sum, moved);
        editor_.update_operands(node);
      }
    });
    editor_.finish();
  }

 private:
  /// The expression behind a load, or nothing.
  Scalar behind(const Scalar& load) const {
    const Piece* piece = is_operand_load(load) ? definitions_[value_read(load)] : nullptr;
    return piece != nullptr ? substitute(piece->body, piece->axes, load->indices) : Scalar();
  }

  /// Whether `total` is the sum of `power` along `axis`, and `power` is exp(x - y).
  bool is_normalised(const Scalar& power, const Scalar& total, const Index& axis) const {
    Scalar exponential = behind(power);
    Scalar sum = behind(total);
    if (!exponential ||
        (exponential->op != ScalarOp::Exp && exponential->op != ScalarOp::RoughExp) ||
        exponential->args[0]->op != ScalarOp::Sub || !sum || sum->op != ScalarOp::Reduce ||
        sum->reducer != ScalarOp::Add || sum->indices.size() != 1 ||
        sum->indices[0].extent() != axis.extent()) {
      return false;
    }
    Scalar term = substitute(sum->args[0], sum->indices, {axis});
    return term->op == ScalarOp::Load && term->source == power->source &&
           term->indices == power->indices &&
           std::none_of(total->indices.begin(), total->indices.end(),
                        [&](const Index& index) { return index.uses(axis); });
  }

  Scalar move_out(const Contraction& contraction) const {
    const Scalar& sum = contraction.sum;
    Scalar share = behind(contraction.data);
    if (!share || share.dtype() != sum.dtype() || sum->indices.size() != 1 ||
        editor_.users(value_read(contraction.data)) != 1)
      return {};
    Scalar zero = number(sum.dtype(), 0);
    bool clears_nan = share->op == ScalarOp::Select &&
                      is_nan_test(share->args[0], share->args[2]) &&
                      share->args[1]->op == ScalarOp::Constant && share->args[1]->bits == 0;
    if (clears_nan) share = share->args[2];
    if (share->op != ScalarOp::Div ||
        !is_normalised(share->args[0], share->args[1], sum->indices[0]))
      return {};
    const Scalar& total = share->args[1];
    Scalar quotient = replace_node(sum, contraction.data, share->args[0]) / total;
    if (!clears_nan)
      return select(less(index_value(0), index_value(sum->indices[0].extent())), quotient, zero);
    // A total that is zero, infinite or NaN makes every share 0 or NaN, and any other makes none
    // NaN.
    Scalar usable = less(zero, total) & less(total, identity(ScalarOp::Min, sum.dtype()));
    return select(usable, quotient, zero);
  }

  Editor editor_;
  IdVector<ValueId, const Piece*> definitions_;
};

}  // namespace

void defer_division(Graph& graph, const OptimizeOptions& /*options*/) {
  DivisionMover(graph).run();
}

}  // namespace insitu::passes
