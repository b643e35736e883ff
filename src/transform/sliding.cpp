#include "transform/sliding.h"

#include <algorithm>
#include <map>

#include "transform/expressions.h"

namespace insitu {
namespace {

/// The value of a size whose symbols are all far larger than any window.
int64_t at_huge_sizes(const Index& size) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  return evaluate(size, [](const AtomNode&) { return kHuge; });
}

bool provably_equal(const Index& a, const Index& b) {
  return a == b || (provably_at_most(a, b) && provably_at_most(b, a));
}

/// The window, if `crop` takes the last rows of `whole` along one axis, and all of the others.
std::optional<Carry::Window> window_of(const Piece& crop, const Indices& whole) {
  std::optional<Carry::Window> found;
  if (whole.size() != crop.axes.size()) return std::nullopt;
  for (size_t d = 0; d < whole.size(); ++d) {
    const Index& kept = crop.axes[d].extent();
    const Index skipped = crop.body->indices[d] - crop.axes[d];
    if (kept == whole[d] && (skipped == 0 || kept == 1)) continue;
    const bool is_linear = std::ranges::all_of(whole[d].terms(), [](const Term& term) {
      return term.atoms.size() == 1 && term.atoms[0]->kind == AtomKind::Size;
    });
    if (found || !is_linear || kept.is_constant() || skipped.uses_axes()) return std::nullopt;
    const int64_t rows = at_huge_sizes(kept);
    const bool is_window = provably_equal(kept, min(whole[d], rows)) ||
                           provably_equal(skipped, max(0, whole[d] - rows));
    if (!is_window || !provably_equal(skipped + kept, whole[d])) return std::nullopt;
    found = {d, rows};
  }
  return found;
}

}  // namespace

void find_sliding_state(Graph& graph) {
  if (graph.carried.empty()) return;
  std::map<ValueId, const Node*> definitions;
  for (const Node& node : graph.body.nodes) {
    if (plain_piece(node) != nullptr) definitions[node.results[0]] = &node;
  }
  for (Carry& carry : graph.carried) {
    const Indices& before = graph.type(graph.body.parameters[carry.input]).shape;
    ValueId value = graph.body.results[carry.output];
    // Readers put plain copies between a value and the output that names it.
    while (definitions.contains(value)) {
      const Node& node = *definitions.at(value);
      const Piece& piece = *plain_piece(node);
      if (piece.body->op != ScalarOp::Load || !reads_operand(piece.body)) break;
      value = node.operands[piece.body->source.number];
      if (piece.body->indices == piece.axes && graph.type(value) == node.kernel()->result) continue;
      const auto window = window_of(piece, graph.type(value).shape);
      if (window && before[window->axis].is_size() &&
          !(graph.type(value).shape[window->axis] - before[window->axis])
               .uses(before[window->axis])) {
        carry.window = window;
        graph.body.results[carry.output] = value;
      }
      break;
    }
  }
}

}  // namespace insitu
