#include <algorithm>

#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

/// Fewer elements than this are not worth a second kernel.
constexpr int64_t kLeastElements = 1 << 16;
/// The partial results are at most one in this many of the elements.
constexpr int64_t kLeastShrinkage = 16;
/// A shorter run of reduced elements does not fill the vectors of a register tile.
constexpr int64_t kShortRun = 32;

/// The only reduction of a body, if it always runs and is no matmul or convolution.
Scalar find_statistic(const Editor& editor, const Piece& piece) {
  std::vector<Scalar> found = reductions_in(piece.body);
  bool is_plain = found.size() == 1 && !contains(piece.body, ScalarOp::Guard) &&
                  !contains(piece.body, ScalarOp::Lookup) && !find_contraction(editor, piece);
  return is_plain ? found[0] : Scalar();
}

/// Gives a long reduction over one axis two, if its extent has a divisor that suits.
Scalar with_two_axes(const Scalar& reduction) {
  auto extent = reduction->indices[0].extent().as_constant();
  if (reduction->indices.size() > 1 || !extent || *extent < kLeastElements) return reduction;
  for (int64_t rows = 64; rows > 1; --rows) {
    if (*extent % rows != 0) continue;
    return reduce(reduction->reducer, {rows, *extent / rows}, [&](const Indices& k) {
      return substitute(reduction->args[0], reduction->indices, {k[0] * k[1].extent() + k[1]});
    });
  }
  return reduction;
}

/// The axes of the partial results, in the order of the memory that is read. None if the
/// result's own axes divide that memory well.
Indices choose_kept_axes(const Editor& editor, const Piece& piece, const Scalar& reduction) {
  const Indices& reduced = reduction->indices;
  Indices axes = piece.axes;
  axes.insert(axes.end(), reduced.begin(), reduced.end());
  int64_t points = editor.typical(product(extents_of(axes)));
  std::vector<Read> reads = reads_in(reduction);
  auto whole = std::ranges::find_if(reads, [&](const Read& read) {
    return read.load->op == ScalarOp::Load &&
           editor.typical(editor.type(value_read(read.load)).element_count()) == points;
  });
  if (reduced.size() < 2 || points < kLeastElements || whole == reads.end()) return {};
  auto affine =
      as_affine(linearize(whole->load->indices, editor.type(value_read(whole->load)).shape), axes);
  if (!affine || std::ranges::any_of(affine->strides, &Index::uses_axes)) return {};
  auto stride = [&](const Index& axis) {
    return editor.typical(affine->strides[std::ranges::find(axes, axis) - axes.begin()]);
  };
  auto extent = [&](const Index& axis) { return editor.typical(axis.extent()); };

  Indices kept = piece.axes;
  int64_t results = editor.typical(product(extents_of(kept)));
  bool has_short_runs = stride(reduced.back()) == 1 && extent(reduced.back()) < kShortRun &&
                        std::ranges::any_of(
                            kept,
                            [&](const Index& axis) {
                              return extent(axis) > 1 && stride(axis) == extent(reduced.back());
                            });
  if (has_short_runs) kept.push_back(reduced.back());
  auto slowest = std::find_if(reduced.begin(), reduced.end() - 1,
                              [&](const Index& axis) { return extent(axis) > 1; });
  bool threads_share_lines = std::ranges::none_of(piece.axes, [&](const Index& axis) {
    return extent(axis) > 1 && stride(axis) > stride(*slowest);
  });
  if (threads_share_lines && slowest + 1 != reduced.end())
    kept.insert(kept.end(), reduced.begin(), slowest + 1);
  int64_t partials = editor.typical(product(extents_of(kept)));
  if (partials == results || partials * kLeastShrinkage > points) return {};
  std::ranges::stable_sort(kept, [&](const Index& a, const Index& b) {
    return std::pair(stride(a) == 0, stride(a)) > std::pair(stride(b) == 0, stride(b));
  });
  return kept;
}

}  // namespace

void split_reductions(Graph& graph, const OptimizeOptions& /*options*/) {
  Editor editor(graph);
  editor.expand_kernels([&](Node& node, std::vector<Node>& before) {
    const Piece* piece = plain_piece(node);
    Scalar original = piece != nullptr ? find_statistic(editor, *piece) : Scalar();
    if (!original) return;
    Scalar reduction = with_two_axes(original);
    Indices kept = choose_kept_axes(editor, *piece, reduction);
    if (kept.empty()) return;
    Indices first;
    Indices second;
    for (const Index& axis : reduction->indices)
      (std::ranges::count(kept, axis) > 0 ? second : first).push_back(axis);
    Indices axes = make_axes(extents_of(kept));
    Scalar partial = reduce_over(reduction->reducer, first, reduction->args[0]);
    before.push_back(editor.make_node(node, "partial", axes, substitute(partial, kept, axes)));
    Scalar total =
        reduce_over(reduction->reducer, second, editor.at(before.back().results[0], kept));
    node.kernel()->pieces[0].body = replace_node(piece->body, original, total);
    editor.update_operands(node);
  });
  editor.finish();
}

}  // namespace insitu::passes
