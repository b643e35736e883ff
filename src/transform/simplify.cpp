#include <algorithm>
#include <cstring>
#include <map>

#include "transform/expressions.h"
#include "transform/fold.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

/// An expression over indices alone is as cheap as a load while it has no more nodes than this.
constexpr size_t kCheapNodes = 12;
constexpr int kMostDivisions = 12;
/// A table or a filter of this size is worth storing, where each call would work hard to make it.
constexpr int64_t kMostCostlyBytes = 1 << 24;

class Simplifier {
 public:
  explicit Simplifier(Graph& graph) : editor_(graph), transparent_(graph.values.size()) {}

  void run() {
    for_each_node(editor_.graph().body, [&](Node& node) {
      if (node.kernel() != nullptr) simplify_kernel(node);
    });
    editor_.finish();
  }

 private:
  void simplify_kernel(Node& node) {
    Kernel& kernel = *node.kernel();
    for (Piece& piece : kernel.pieces) zero_unit_axes(piece);
    for (ValueId operand : node.operands) {
      const std::optional<Piece>& definition = transparent_[operand];
      if (definition && !(divides_its_indices(*definition) && slides_over(kernel, operand)))
        inline_value(kernel, operand, *definition);
    }
    // Equal loads become one node, which lets later passes see that an element is read once.
    std::map<std::pair<Source, Indices>, Scalar> loads;
    rewrite_bodies(kernel, [&](const Scalar& each) {
      if (each->op != ScalarOp::Load) return simplify_node(each);
      return loads.try_emplace({each->source, each->indices}, constant_element(each)).first->second;
    });
    editor_.update_operands(node);
    const Piece* piece = plain_piece(node);
    if (piece != nullptr && !node.is_kept() && is_free(piece->body)) {
      transparent_[node.results[0]] = *piece;
      if (!editor_.is_pinned(node.results[0])) return;
      if (!node.operands.empty()) return;
    }
    if (widens_weights(editor_, node)) return;
    if (is_costly(kernel)) fold_operands(node);
    if (fold_node(editor_, node, is_costly(kernel) ? kMostCostlyBytes : kFreeConstantBytes)) return;
    if (piece != nullptr) collapse(node);
    if (follows_from_constants(node)) unfolded_[node.results[0]] = &node;
  }

  /// Whether it calls a function or adds up products.
  static bool is_costly(const Kernel& kernel) {
    bool found = false;
    for_each_body(kernel, [&](const Scalar& body) {
      found = found || sums_products(body);
      visit(body, [&](const Scalar& each) { found = found || is_function(each); });
    });
    return found;
  }

  static bool is_function(const Scalar& node) {
    return node->op >= ScalarOp::Exp && node->op <= ScalarOp::Atanh;
  }

  bool follows_from_constants(const Node& node) const {
    return std::ranges::all_of(node.operands, [&](ValueId operand) {
      return editor_.is_constant(operand) || unfolded_.contains(operand);
    });
  }

  /// Folds the operands that were left for their size alone.
  void fold_operands(const Node& node) {
    for (ValueId operand : node.operands) {
      auto left = unfolded_.extract(operand);
      if (!left) continue;
      fold_operands(*left.mapped());
      fold_node(editor_, *left.mapped(), kMostCostlyBytes);
    }
  }

  /// A reflection or an enlargement, say. A window would work out each address many times over.
  static bool divides_its_indices(const Piece& copy) {
    return copy.body->op == ScalarOp::Load && count_divisions(copy.body->indices) > 0;
  }

  static bool slides_over(const Kernel& kernel, ValueId value) {
    bool found = false;
    for_each_body(kernel, [&](const Scalar& body) {
      for (const Read& read : reads_in(body))
        found = found || (value_read(read.load) == value && is_windowed(read.load, read.reduced));
    });
    return found;
  }

  static void zero_unit_axes(Piece& piece) {
    Indices units;
    for (const Index& axis : piece.axes) {
      if (axis.extent() == 1) units.push_back(axis);
    }
    if (!units.empty() && piece.lookups.empty())
      piece.body = substitute(piece.body, units, Indices(units.size()));
  }

  /// The load itself, unless it reads one known element.
  Scalar constant_element(const Scalar& load) {
    if (!reads_operand(load) || !editor_.is_constant(value_read(load))) return load;
    const Tensor& tensor = *editor_.graph().values[value_read(load)].constant;
    auto position = linearize(load->indices, editor_.type(value_read(load)).shape).as_constant();
    if (!position || *position < 0 || *position >= tensor.element_count()) return load;
    uint64_t bits = 0;
    std::memcpy(&bits, tensor.data + *position * size_of(tensor.dtype), size_of(tensor.dtype));
    return constant_bits(tensor.dtype, tensor.dtype == DType::Bool && bits != 0 ? 1 : bits);
  }

  static bool is_free(const Scalar& body) {
    if (body->op == ScalarOp::Load) return count_divisions(body->indices) <= kMostDivisions;
    bool cheap = count_nodes(body) <= kCheapNodes;
    visit(body, [&](const Scalar& each) {
      cheap = cheap && !each->is_load() && each->op != ScalarOp::Reduce &&
              each->op != ScalarOp::Lookup && !is_function(each);
    });
    return cheap;
  }

  /// Keeps a single element along each dimension that the value does not vary with.
  void collapse(Node& node) {
    ValueId value = node.results[0];
    if (editor_.is_pinned(value)) return;
    Piece& piece = node.kernel()->pieces[0];
    Indices used;
    visit(piece.body, [&](const Scalar& each) {
      for (const Index& index : each->indices) collect_axes(index, used);
    });
    Indices kept = piece.axes;
    Indices read = piece.axes;
    for (size_t d = 0; d < kept.size(); ++d) {
      if (std::find(used.begin(), used.end(), kept[d]) != used.end() ||
          provably_at_most(kept[d].extent(), 1))
        continue;
      kept[d] = Index::axis(min(kept[d].extent(), 1));
      read[d] = 0;
    }
    if (kept == piece.axes) return;
    transparent_[value] = Piece{piece.axes, piece.axes, editor_.at(value, read)};
    piece.axes = piece.write = kept;
    node.kernel()->result.shape = editor_.graph().values[value].type.shape = extents_of(kept);
    editor_.add_suffix(value, "collapsed");
  }

  Editor editor_;
  /// For a value that costs nothing to read through: what its readers read instead.
  IdVector<ValueId, std::optional<Piece>> transparent_;
  /// The nodes that follow from constants, but whose results would be too large to store.
  std::map<ValueId, Node*> unfolded_;
};

}  // namespace

void simplify(Graph& graph, const OptimizeOptions& /*options*/) { Simplifier(graph).run(); }

}  // namespace insitu::passes
