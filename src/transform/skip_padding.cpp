#include <algorithm>
#include <cmath>
#include <map>

#include "schedule/windows.h"
#include "support/arithmetic.h"
#include "transform/expressions.h"
#include "transform/fold.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

using Interior = std::vector<tile::Bounds>;

/// Shares of the products that meet data. Above them, one kernel is the faster.
constexpr double kMostShareOfDimension = 0.92;
constexpr double kMostShareIfDilated = 0.8;
constexpr double kMostShare = 0.68;
constexpr size_t kMostParts = 9;
/// A part is stored and added, so it must be the sum of this many products.
constexpr int64_t kLeastPartDepth = 64;

/// A tap of the filter, and the positions of the result at which it meets data.
struct Reach {
  int64_t tap;
  int64_t first;
  int64_t count;
};

/// A dimension of the data that is read at stride * position + dilation * tap + offset.
struct Slide {
  size_t dimension;
  Index position;
  Index tap;
  bool is_dilated;
  std::vector<Reach> reaches;
  double share = 0;
};

std::optional<Slide> find_slide(const Contraction& contraction, size_t d,
                                const Interior& interior) {
  const Index& index = contraction.data->indices[d];
  const Indices& reduced = contraction.sum->indices;
  auto is_reduced = [&](const Index& axis) { return std::ranges::count(reduced, axis) > 0; };
  Indices axes;
  collect_axes(index, axes);
  if (axes.size() == 2 && is_reduced(axes[0])) std::swap(axes[0], axes[1]);
  // A result of one position does not index by it.
  if (axes.size() == 1) axes.insert(axes.begin(), Index::axis(1));
  if (axes.size() != 2 || is_reduced(axes[0]) || !is_reduced(axes[1])) return std::nullopt;
  auto affine = as_affine(index, axes);
  if (!affine) return std::nullopt;
  Indices numbers = {axes[0].extent(),   axes[1].extent(), affine->offset,  affine->strides[0],
                     affine->strides[1], interior[d].low,  interior[d].high};
  if (!std::ranges::all_of(numbers, &Index::is_constant)) return std::nullopt;
  int64_t positions = axes[0].extent().constant_term();
  int64_t taps = axes[1].extent().constant_term();
  int64_t stride = positions == 1 ? 1 : affine->strides[0].constant_term();
  int64_t dilation = affine->strides[1].constant_term();
  if (stride < 1 || positions < 1 || taps < 1 || taps > int64_t{kMostParts}) return std::nullopt;

  Slide slide{d, axes[0], axes[1], dilation > 1};
  for (int64_t tap = 0; tap < taps; ++tap) {
    int64_t start = affine->offset.constant_term() + tap * dilation;
    auto bound = [&](const Index& edge) {
      return std::clamp<int64_t>(ceil_divide(edge.constant_term() - start, stride), 0, positions);
    };
    int64_t first = bound(interior[d].low);
    int64_t count = bound(interior[d].high) - first;
    if (count <= 0) continue;
    slide.reaches.push_back({tap, first, count});
    slide.share += static_cast<double>(count) / static_cast<double>(positions * taps);
  }
  return slide;
}

/// Zero times an infinite weight is NaN, which must not be lost.
bool is_finite_weight(Editor& editor, const Scalar& load) {
  const auto& tensor = editor.graph().values[value_read(load)].constant;
  return tensor && tensor->dtype == DType::F32 &&
         all_elements<float>(*tensor, [](float weight) { return std::isfinite(weight); });
}

class TapSplitter {
 public:
  TapSplitter(Editor& editor, Node& node, Contraction contraction, std::vector<Node>& before)
      : editor_(editor), node_(node), contraction_(std::move(contraction)), before_(before) {}

  void run(const Stage& padding, const Interior& interior) {
    if (!choose_slides(interior) || !is_finite_weight(editor_, contraction_.shared)) return;
    term_ = replace_node(contraction_.sum->args[0], contraction_.data, cropped(padding, interior));
    Scalar& body = node_.kernel()->pieces[0].body;
    body = replace_node(body, contraction_.sum, sum_of_parts({}));
    editor_.update_operands(node_);
  }

 private:
  bool choose_slides(const Interior& interior) {
    double share = 1;
    size_t parts = 1;
    depth_ = contraction_.sum->indices;
    for (size_t d = 0; d < interior.size(); ++d) {
      auto slide = find_slide(contraction_, d, interior);
      auto shares_axis = [&](const Slide& other) {
        return other.position == slide->position || other.tap == slide->tap;
      };
      if (!slide || slide->share > kMostShareOfDimension ||
          parts * slide->reaches.size() > kMostParts || std::ranges::any_of(slides_, shares_axis))
        continue;
      share *= slide->share;
      parts *= slide->reaches.size();
      std::erase(depth_, slide->tap);
      slides_.push_back(*slide);
    }
    double most =
        std::ranges::any_of(slides_, &Slide::is_dilated) ? kMostShareIfDilated : kMostShare;
    return share <= most && parts > 0 &&
           (parts == 1 || editor_.typical(product(extents_of(depth_))) >= kLeastPartDepth);
  }

  /// The data, from a tensor that is padded only along the other dimensions.
  Scalar cropped(const Stage& padding, const Interior& interior) {
    Indices axes = padding.axes;
    Indices shifted = axes;
    Indices read = contraction_.data->indices;
    for (const Slide& slide : slides_) {
      size_t d = slide.dimension;
      axes[d] = Index::axis(interior[d].high - interior[d].low);
      shifted[d] = axes[d] + interior[d].low;
      read[d] = read[d] - interior[d].low;
    }
    Scalar body = substitute(padding.body, padding.axes, shifted);
    if (body->op == ScalarOp::Load && count_divisions(body->indices) == 0)
      return substitute(body, axes, read);
    before_.push_back(editor_.make_node(node_, "padded", axes, body));
    return editor_.at(before_.back().results[0], read);
  }

  /// Over every choice of a tap for the slides that `chosen` does not cover yet.
  Scalar sum_of_parts(std::vector<Reach> chosen) {
    if (chosen.size() == slides_.size()) return part(chosen);
    Scalar sum;
    for (const Reach& reach : slides_[chosen.size()].reaches) {
      chosen.push_back(reach);
      Scalar more = sum_of_parts(chosen);
      sum = sum ? sum + more : more;
      chosen.pop_back();
    }
    return sum;
  }

  Scalar part(const std::vector<Reach>& chosen) {
    const Indices& whole = node_.kernel()->pieces[0].axes;
    Indices shape = extents_of(whole);
    Indices read = whole;
    Scalar meets_data = integer(DType::Bool, 1);
    for (size_t i = 0; i < chosen.size(); ++i) {
      auto d = static_cast<size_t>(std::ranges::find(whole, slides_[i].position) - whole.begin());
      if (d == whole.size()) continue;
      shape[d] = chosen[i].count;
      read[d] = whole[d] - chosen[i].first;
      meets_data = meets_data & in_range(read[d], 0, shape[d]);
    }
    Indices axes = make_axes(shape);
    Indices variables = whole;
    Indices values;
    for (size_t d = 0; d < whole.size(); ++d)
      values.push_back((shape[d] == 1 ? 0 : axes[d]) + whole[d] - read[d]);
    for (size_t i = 0; i < chosen.size(); ++i) {
      variables.push_back(slides_[i].tap);
      values.emplace_back(chosen[i].tap);
    }
    Scalar term = substitute(term_, variables, values);
    if (!depth_.empty()) {
      term = reduce(ScalarOp::Add, extents_of(depth_),
                    [&](const Indices& k) { return substitute(term, depth_, k); });
    }
    before_.push_back(editor_.make_node(node_, "tap", axes, term));
    return guard(meets_data, editor_.at(before_.back().results[0], read), number(DType::F32, 0));
  }

  Editor& editor_;
  Node& node_;
  Contraction contraction_;
  std::vector<Node>& before_;
  std::vector<Slide> slides_;
  Indices depth_;  ///< The axes that each part still sums over.
  Scalar term_;
};

}  // namespace

void skip_padding(Graph& graph, const OptimizeOptions& /*options*/) {
  Editor editor(graph);
  std::map<ValueId, std::pair<Stage, Interior>> paddings;
  editor.expand_kernels([&](Node& node, std::vector<Node>& before) {
    const Piece* piece = plain_piece(node);
    if (piece == nullptr || piece->body.dtype() != DType::F32) return;
    Stage stage{piece->axes, piece->body};
    if (auto interior = find_interior(stage)) {
      for (size_t d = 0; d < interior->size(); ++d)
        (*interior)[d].high = min((*interior)[d].high, stage.axes[d].extent());
      if (stage.body->args[2]->bits == 0 && stage.body->args[1]->op == ScalarOp::Load)
        paddings.try_emplace(node.results[0], stage, *interior);
      return;
    }
    auto contraction = find_contraction(editor, *piece);
    if (!contraction || contraction->sum.get() != piece->body.get()) return;
    if (auto found = paddings.find(value_read(contraction->data)); found != paddings.end())
      TapSplitter(editor, node, *contraction, before)
          .run(found->second.first, found->second.second);
  });
  editor.finish();
}

}  // namespace insitu::passes
