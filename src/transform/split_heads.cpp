#include <algorithm>
#include <map>

#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

/// A dimension that becomes two: its groups, and the `members` of each.
struct HeadSplit {
  size_t dimension = 0;
  int64_t members = 1;
  bool spreads = true;  ///< Its readers are split too, as those between attention's products are.
};

/// The axis whose neighbouring points read the same elements of a factor, if no factor is a weight.
std::optional<HeadSplit> find_shared_factor(const Editor& editor, const Piece& piece) {
  if (!sums_products(piece.body)) return std::nullopt;
  std::optional<HeadSplit> found;
  for (const Read& read : reads_in(piece.body)) {
    if (read.reduced.empty()) continue;
    if (editor.is_constant(value_read(read.load))) return std::nullopt;
    for (const Index& index : read.load->indices) {
      const AtomNode* quotient = index.as_atom();
      if (quotient == nullptr || quotient->kind != AtomKind::FloorDiv ||
          !quotient->right.is_constant())
        continue;
      const size_t d = std::ranges::find(piece.axes, quotient->left) - piece.axes.begin();
      if (d + 1 < piece.axes.size() && mod(piece.axes[d].extent(), quotient->right) == 0)
        found = {d, quotient->right.constant_term()};
    }
  }
  return found;
}

Indices with_two(Indices list, size_t position, const Index& first, const Index& second) {
  list[position] = second;
  list.insert(list.begin() + static_cast<ptrdiff_t>(position), first);
  return list;
}

class HeadSplitter {
 public:
  explicit HeadSplitter(Graph& graph) : editor_(graph) {}

  void run() {
    for_each_node(editor_.graph().body, [&](Node& node) {
      if (node.kernel() == nullptr) return;
      const std::optional<HeadSplit> split = choose_split(node);
      if (split) split_result(node, *split);
      if (std::ranges::any_of(node.operands, [&](ValueId x) { return splits_.contains(x); }))
        rewrite_bodies(*node.kernel(), [&](const Scalar& each) { return redirect(each); });
    });
    editor_.finish();
  }

 private:
  std::optional<HeadSplit> choose_split(const Node& node) const {
    const Piece* piece = plain_piece(node);
    if (piece == nullptr || editor_.is_pinned(node.results[0])) return std::nullopt;
    std::optional<HeadSplit> own = find_shared_factor(editor_, *piece);
    for (const Read& read : reads_in(piece->body)) {
      const auto entry = splits_.find(value_read(read.load));
      if (entry == splits_.end() || !entry->second.spreads) continue;
      const auto& [dimension, members, spreads] = entry->second;
      const size_t d =
          std::ranges::find(piece->axes, read.load->indices[dimension]) - piece->axes.begin();
      if (d + 1 < piece->axes.size() && mod(piece->axes[d].extent(), members) == 0)
        return HeadSplit{d, members, !own};
    }
    return own;
  }

  void split_result(Node& node, const HeadSplit& split) {
    Piece& piece = node.kernel()->pieces[0];
    const Index head = piece.axes[split.dimension];
    const Index group = Index::axis(floor_div(head.extent(), split.members));
    const Index member = Index::axis(split.members);
    piece.body = substitute(piece.body, {head}, {group * split.members + member});
    piece.axes = piece.write = with_two(piece.axes, split.dimension, group, member);
    const ValueId value = node.results[0];
    node.kernel()->result.shape = editor_.graph().values[value].type.shape = extents_of(piece.axes);
    editor_.add_suffix(value, "grouped");
    splits_[value] = split;
  }

  Scalar redirect(const Scalar& load) const {
    const auto entry = reads_operand(load) ? splits_.find(value_read(load)) : splits_.end();
    if (entry == splits_.end()) return load;
    const auto& [dimension, members, spreads] = entry->second;
    const Index& head = load->indices[dimension];
    return editor_.at(entry->first, with_two(load->indices, dimension, floor_div(head, members),
                                             mod(head, members)));
  }

  Editor editor_;
  std::map<ValueId, HeadSplit> splits_;
};

}  // namespace

void split_heads(Graph& graph, const OptimizeOptions& /*options*/) { HeadSplitter(graph).run(); }

}  // namespace insitu::passes
