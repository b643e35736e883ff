#include <algorithm>

#include "support/arithmetic.h"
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
/// A product whose matrices give fewer tiles than this is also split along its sum, if that is at
/// least eight blocks long. A tile takes up to `kRowsInTile` rows.
constexpr int64_t kEnoughMatrices = 16;
constexpr int64_t kRowsInTile = 8;
constexpr int64_t kStepsInBlock = 64;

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

/// The position among the piece's axes at which blocks of the sum should go, if it multiplies a few
/// rows by a few long matrices. So it is for the values of attention in a step of decoding, where
/// each thread should read a run of whole keys.
std::optional<size_t> place_for_blocks(const Editor& editor, const Piece& piece,
                                       const Contraction& product) {
  const Scalar& sum = product.sum;
  const Scalar& matrix = product.shared;
  if (sum->indices.size() != 1 || !is_float(sum.dtype()) || size_of(sum.dtype()) < 4 ||
      editor.typical(sum->indices[0].extent()) < 8 * kStepsInBlock ||
      editor.is_constant(value_read(matrix)) || editor.is_constant(value_read(product.data)) ||
      matrix->indices.empty() || !matrix->indices.back().uses(piece.axes[product.lane_axis]))
    return std::nullopt;
  size_t place = 0;
  int64_t matrices = 1;
  Index rows = 1;
  for (size_t i = 0; i < piece.axes.size(); ++i) {
    if (i == product.lane_axis) continue;
    if (!uses_axis(matrix, piece.axes[i])) {
      rows = rows * piece.axes[i].extent();
    } else {
      matrices *= editor.typical(piece.axes[i].extent());
      if (i < product.lane_axis) place = i + 1;
    }
  }
  // The partial sums would outgrow the matrix if there could be many rows.
  const bool is_narrow =
      rows.is_constant() &&
      matrices * ceil_divide(rows.constant_term(), kRowsInTile) < kEnoughMatrices;
  // Threads do better to divide long rows of the matrix.
  const bool is_tall = editor.typical(piece.axes[product.lane_axis].extent()) <
                       editor.typical(sum->indices[0].extent());
  return is_narrow && is_tall ? std::optional(place) : std::nullopt;
}

/// The blocks have a fixed length, so the order of the sum follows from its own length alone. The
/// steps after the last whole block stay with the node, and so do all steps of a short sum.
void split_into_blocks(Editor& editor, Node& node, std::vector<Node>& before, const Scalar& sum,
                       size_t place) {
  const Piece& piece = *plain_piece(node);
  const Index steps = sum->indices[0].extent();
  const Index blocks = floor_div(steps, kStepsInBlock);
  const auto sum_from = [&](const Index& block, const Index& count) {
    return reduce(ScalarOp::Add, {count}, [&](const Indices& k) {
      return substitute(sum->args[0], sum->indices, {block * kStepsInBlock + k[0]});
    });
  };
  const auto with_block = [&](const Index& block) {
    Indices axes = piece.axes;
    axes.insert(axes.begin() + static_cast<ptrdiff_t>(place), block);
    return axes;
  };
  const Indices kept = with_block(Index::axis(blocks));
  const Indices axes = make_axes(extents_of(kept));
  before.push_back(editor.make_node(node, "partial", axes,
                                    substitute(sum_from(kept[place], kStepsInBlock), kept, axes)));
  Scalar total = reduce(ScalarOp::Add, {blocks}, [&](const Indices& k) {
    return editor.at(before.back().results[0], with_block(k[0]));
  });
  if (const Index rest = mod(steps, kStepsInBlock); rest != 0)
    total = total + sum_from(blocks, rest);
  node.kernel()->pieces[0].body = replace_node(piece.body, sum, total);
  editor.update_operands(node);
}

}  // namespace

void split_reductions(Graph& graph, const OptimizeOptions& /*options*/) {
  Editor editor(graph);
  editor.expand_kernels([&](Node& node, std::vector<Node>& before) {
    const Piece* piece = plain_piece(node);
    if (piece == nullptr) return;
    if (contains(piece->body, ScalarOp::Guard) || contains(piece->body, ScalarOp::Lookup)) return;
    if (const std::optional<Contraction> product = find_contraction(editor, *piece)) {
      if (const std::optional<size_t> place = place_for_blocks(editor, *piece, *product))
        split_into_blocks(editor, node, before, product->sum, *place);
      return;
    }
    const std::vector<Scalar> reductions = reductions_in(piece->body);
    if (reductions.size() != 1) return;
    const Scalar& original = reductions[0];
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
