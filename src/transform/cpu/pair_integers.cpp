#include <algorithm>
#include <map>
#include <set>

#include "transform/expressions.h"
#include "transform/fold.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

constexpr int64_t kLeastDepth = 16;

/// The only dimension whose index holds `axis`, if that index is the axis and spans it.
std::optional<size_t> whole_dimension(const Editor& editor, const Scalar& load, const Index& axis) {
  const Indices& at = load->indices;
  auto found = std::ranges::find(at, axis);
  if (found == at.end() ||
      std::ranges::count_if(at, [&](const Index& index) { return index.uses(axis); }) > 1)
    return std::nullopt;
  auto d = static_cast<size_t>(found - at.begin());
  return editor.type(value_read(load)).shape[d] == axis.extent() ? std::optional(d) : std::nullopt;
}

class Pairer {
 public:
  explicit Pairer(Graph& graph) : editor_(graph) {}

  void run() {
    editor_.expand_kernels([&](Node& node, std::vector<Node>& before) {
      const Piece* piece = plain_piece(node);
      if (piece == nullptr) return;
      if (is_short(piece->body)) short_values_.insert(node.results[0]);
      if (auto contraction = find_contraction(editor_, *piece)) pair(node, *contraction, before);
    });
    editor_.finish();
  }

 private:
  static bool is_byte(const Scalar& node) {
    if (node->op == ScalarOp::Constant) return node->bits < 256;
    return node->op == ScalarOp::Cast && size_of(node->args[0].dtype()) == 1;
  }

  /// Whether it is an int32 that evidently fits in 16 bits.
  bool is_short(const Scalar& node) {
    if (node.dtype() != DType::I32) return false;
    if (node->op == ScalarOp::Sub) return std::ranges::all_of(node->args, is_byte);
    if (node->op == ScalarOp::Guard) return is_short(node->args[1]) && is_short(node->args[2]);
    if (node->op != ScalarOp::Load || !reads_operand(node)) return is_byte(node);
    const auto& tensor = editor_.graph().values[value_read(node)].constant;
    if (!tensor) return short_values_.contains(value_read(node));
    return all_elements<int32_t>(*tensor, [](int32_t x) { return x == static_cast<int16_t>(x); });
  }

  void pair(Node& node, const Contraction& contraction, std::vector<Node>& before) {
    const Scalar& sum = contraction.sum;
    const Scalar& term = sum->args[0];
    const Index& axis = sum->indices.back();
    int64_t depth = axis.extent().as_constant().value_or(0);
    auto can_pair = [&](const Scalar& factor) {
      return factor->op == ScalarOp::Load && whole_dimension(editor_, factor, axis) &&
             is_short(factor);
    };
    if (depth < kLeastDepth || depth % 2 != 0 || term->op != ScalarOp::Mul ||
        !std::ranges::all_of(term->args, can_pair))
      return;
    ScalarNode changed = *sum;
    changed.indices.back() = Index::axis(depth / 2);
    std::vector<Scalar> factors;
    for (const Scalar& factor : term->args) {
      Indices at = factor->indices;
      auto d = static_cast<size_t>(std::ranges::find(at, axis) - at.begin());
      at[d] = changed.indices.back();
      factors.push_back(editor_.at(paired(value_read(factor), d, node, before), at));
    }
    changed.args[0] = binary(ScalarOp::Dot, factors[0], factors[1]);
    Scalar& body = node.kernel()->pieces[0].body;
    body = replace_node(body, sum, Scalar(std::move(changed)));
    editor_.update_operands(node);
  }

  /// Each element holds one of the first half of dimension `d`, and one of the second.
  ValueId paired(ValueId value, size_t d, const Node& reader, std::vector<Node>& before) {
    ValueId& made = made_[{value, d}];
    // What another block has made cannot be seen from here.
    auto defines = [&](const Node& node) { return std::ranges::count(node.results, made) > 0; };
    if (made.valid() &&
        (editor_.is_constant(made) || std::any_of(before.rbegin(), before.rend(), defines)))
      return made;
    Indices shape = editor_.type(value).shape;
    shape[d] = floor_div(shape[d], 2);
    Indices axes = make_axes(shape);
    Indices second = axes;
    second[d] = second[d] + shape[d];
    Scalar both = (editor_.at(value, axes) & integer(DType::I32, 0xffff)) |
                  binary(ScalarOp::ShiftLeft, editor_.at(value, second), integer(DType::I32, 16));
    Node node = editor_.make_node(reader, "paired", axes, both);
    made = node.results[0];
    if (!fold_node(editor_, node)) before.push_back(std::move(node));
    return made;
  }

  Editor editor_;
  std::set<ValueId> short_values_;
  std::map<std::pair<ValueId, size_t>, ValueId> made_;
};

}  // namespace

void pair_integers(Graph& graph, const OptimizeOptions& /*options*/) { Pairer(graph).run(); }

}  // namespace insitu::passes
