#include <algorithm>
#include <limits>
#include <utility>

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

/// Whether both are one load, perhaps converted.
bool is_same_element(const Scalar& a, const Scalar& b) {
  if (a->op != b->op || a.dtype() != b.dtype()) return false;
  if (a->op == ScalarOp::Cast) return is_same_element(a->args[0], b->args[0]);
  return a->op == ScalarOp::Load && a->source == b->source && a->indices == b->indices;
}

/// Loads of exp(x - peak), of its sum along an axis, and of the maximum of x along that axis.
struct Softmax {
  Scalar power;
  Scalar total;
  Scalar peak;
};

class DivisionMover {
 public:
  explicit DivisionMover(Graph& graph) : editor_(graph), definitions_(graph.values.size()) {}

  void run() {
    for_each_node(editor_.graph().body, [&](Node& node) {
      if (plain_piece(node) == nullptr) return;
      definitions_[node.results[0]] = node.kernel()->pieces.data();
      if (auto contraction = find_contraction(editor_, *plain_piece(node)))
        defer(node, *contraction);
    });
    editor_.finish();
  }

 private:
  /// The expression behind a load, or nothing.
  Scalar behind(const Scalar& load) const {
    const Piece* piece = is_operand_load(load) ? definitions_[value_read(load)] : nullptr;
    return piece != nullptr ? substitute(piece->body, piece->axes, load->indices) : Scalar();
  }

  /// Whether `load` is of `element`, reduced along `axis`.
  bool reduces(const Scalar& load, ScalarOp reducer, const Scalar& element,
               const Index& axis) const {
    Scalar reduction = behind(load);
    return reduction && reduction->op == ScalarOp::Reduce && reduction->reducer == reducer &&
           reduction->indices.size() == 1 && reduction->indices[0].extent() == axis.extent() &&
           is_same_element(substitute(reduction->args[0], reduction->indices, {axis}), element) &&
           std::ranges::none_of(load->indices,
                                [&](const Index& index) { return index.uses(axis); });
  }

  /// Its powers and their total are to be scaled, so nothing else may read them, but for the
  /// product's own epilogue, which may read the total.
  std::optional<Softmax> find_softmax(const Scalar& share, const Index& axis,
                                      const Node& product) const {
    Scalar power = share->op == ScalarOp::Div ? behind(share->args[0]) : Scalar();
    if (!power || (power->op != ScalarOp::Exp && power->op != ScalarOp::RoughExp) ||
        power->args[0]->op != ScalarOp::Sub || size_of(power.dtype()) < 4)
      return std::nullopt;
    Softmax found{share->args[0], share->args[1], power->args[0]->args[1]};
    bool holds = reduces(found.total, ScalarOp::Add, found.power, axis) &&
                 reduces(found.peak, ScalarOp::Max, power->args[0]->args[0], axis) &&
                 editor_.users(value_read(found.power)) == 2 &&
                 editor_.users(value_read(found.total)) ==
                     1 + std::ranges::count(product.operands, value_read(found.total));
    return holds ? std::optional(found) : std::nullopt;
  }

  void defer(Node& node, const Contraction& contraction) {
    const Scalar& sum = contraction.sum;
    Scalar share = behind(contraction.data);
    if (!share || share.dtype() != sum.dtype() || sum->indices.size() != 1 ||
        editor_.users(value_read(contraction.data)) != 1)
      return;
    Scalar zero = number(sum.dtype(), 0);
    bool clears_nan = share->op == ScalarOp::Select &&
                      is_nan_test(share->args[0], share->args[2]) &&
                      share->args[1]->op == ScalarOp::Constant && share->args[1]->bits == 0;
    auto softmax = find_softmax(clears_nan ? share->args[2] : share, sum->indices[0], node);
    if (!softmax) return;
    Scalar keys = index_value(sum->indices[0].extent());
    const Scalar& total = softmax->total;
    // A total that is zero or NaN makes every share 0 or NaN, and any other makes none NaN.
    Scalar usable = clears_nan ? less(zero, total) : less(index_value(0), keys);
    Scalar& body = node.kernel()->pieces[0].body;
    Scalar quotient =
        select(usable, replace_node(sum, contraction.data, softmax->power) / total, zero);
    body = rewrite(body, [&](const Scalar& each) {
      if (each.get() == sum.get()) return quotient;
      const bool is_total = is_operand_load(each) && each->source == total->source;
      return is_total ? each * cast(each.dtype(), keys) : each;
    });
    // Powers that add up to at most 1, as the shares did, cannot make the product overflow.
    Scalar& powers = definitions_[value_read(softmax->power)]->body;
    powers = powers * rewrite(number(sum.dtype(), 1) / cast(sum.dtype(), keys), simplify_node);
    editor_.update_operands(node);
    give_floor(node, *softmax);
  }

  /// A maximum that is never -inf can be found as the keys go by. A row with no finite score then
  /// has a total of 0, not NaN, and its quotient is still NaN.
  void give_floor(Node& node, const Softmax& softmax) {
    DType dtype = softmax.peak.dtype();
    Scalar lowest = identity(ScalarOp::Max, dtype);
    Scalar& body = node.kernel()->pieces[0].body;
    const Scalar floor = number(dtype, dtype == DType::F32 ? std::numeric_limits<float>::lowest()
                                                           : std::numeric_limits<double>::lowest());
    const auto is_floored_peak = [&](const Scalar& each) {
      return each->op == ScalarOp::Max && is_same_element(each->args[0], softmax.peak) &&
             each->args[1]->op == ScalarOp::Constant && each->args[1]->bits == floor->bits;
    };
    Scalar by_total = rewrite(body, [&](const Scalar& each) {
      bool tests_peak =
          each->op == ScalarOp::Equal && is_same_element(each->args[0], softmax.peak) &&
          each->args[1]->op == ScalarOp::Constant && each->args[1]->bits == lowest->bits;
      return tests_peak ? equal(softmax.total, number(dtype, 0)) : each;
    });
    // A read that takes this floor itself cannot tell whether the maximum has it.
    Scalar as_written = std::exchange(body, rewrite(by_total, [&](const Scalar& each) {
                                        return is_floored_peak(each) ? floor : each;
                                      }));
    editor_.update_operands(node);
    ValueId peak = value_read(softmax.peak);
    const bool is_unseen = editor_.users(peak) == 1;
    body = is_unseen ? by_total : as_written;
    editor_.update_operands(node);
    if (is_unseen) definitions_[peak]->body = max(definitions_[peak]->body, floor);
  }

  Editor editor_;
  IdVector<ValueId, Piece*> definitions_;
};

}  // namespace

void defer_division(Graph& graph, const OptimizeOptions& /*options*/) {
  DivisionMover(graph).run();
}

}  // namespace insitu::passes
