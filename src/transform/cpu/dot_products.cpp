#include <algorithm>
#include <climits>

#include "support/arithmetic.h"
#include "target/instructions.h"
#include "transform/derived_values.h"
#include "transform/expressions.h"
#include "transform/fold.h"
#include "transform/passes.h"
#include "transform/quantized.h"

namespace insitu::passes {
namespace {

/// Two products of such a weight and any byte never saturate an int16.
constexpr int64_t kLargestSmallWeight = 64;
constexpr int64_t kFewestRowsToRound = 32;
constexpr int64_t kWidestHead = 128;
/// The factor by which padding to whole words may lengthen a sum. A matrix instruction gives way
/// sooner, to one with shorter words.
constexpr double kMostWaste = 2;
constexpr double kMostWasteOfMatrices = 1.25;

/// Rewrites one contraction.
class FieldCutter {
 public:
  FieldCutter(Editor& editor, DerivedValues& derived, const std::map<ValueId, Piece>& paddings,
              const Piece& piece, const Contraction& contraction)
      : editor_(editor),
        derived_(derived),
        paddings_(paddings),
        piece_(piece),
        contraction_(contraction),
        encoding_(contraction.encoding(piece)),
        data_(contraction.data),
        data_factor_(contraction.sum->args[0]->args[1 - encoding_.shared]),
        weights_(contraction.sum->args[0]->args[encoding_.shared]) {
    if (contraction.blocks) outer_ = contraction.blocks->indices;
  }

  /// The sum in its new form, or null.
  Scalar run(const OptimizeOptions& options) {
    const Index& column = piece_.axes[contraction_.lane_axis];
    DType sum = contraction_.sum.dtype();
    // A depthwise convolution has no channels to sum, and few columns leave the lanes to the sum.
    if (std::ranges::count(data_->indices, column) > 0 ||
        2 * editor_.typical(column.extent()) < machine::lanes_for(sum, options.target))
      return {};
    if (rounds_activations(options)) round_shared();
    if (weights_->op != ScalarOp::Cast || weights_.dtype() != sum) return {};
    weights_ = Scalar(weights_->args[0]);
    Dot dot;
    // A matrix instruction multiplies the data of a row by several columns, which must share it.
    for (int most_rows = uses_axis(data_, column) ? 1 : INT_MAX; cut_ == 0;
         most_rows = dot.rows - 1) {
      dot = sum == DType::I32 ? choose_integers(options.target, most_rows)
                              : choose_bfloat16(options, most_rows);
      if (!dot) return {};
      fields_ = dot.depth;
      choose_axis(dot.rows > 1 ? kMostWasteOfMatrices : kMostWaste);
    }
    DType narrow = size_of(dot.first) > 1 ? dot.first : data_.dtype();
    Index groups = ceil_div(cut_.extent(), fields_);
    Indices parts = make_axes({groups, fields_});
    Indices steps = contraction_.sum->indices;
    // A group of fields takes the place of its axis, so that the halves of a byte stay together.
    std::ranges::replace(steps, cut_, parts[0]);
    steps.push_back(parts[1]);
    Index step = parts[0] * fields_ + parts[1];
    if (cut_.extent() == fields_ && steps.size() > 2) {
      std::erase(steps, parts[0]);
      step = parts[1];
    }
    Scalar data = dimension_ ? data_along_dimension(narrow, step, groups * fields_ - cut_.extent())
                             : data_in_order(narrow, step, steps);
    pad_weights(groups * fields_);
    Scalar weights = substitute(weights_, {cut_}, {step});
    Scalar cut = reduce_over(ScalarOp::Add, steps, cast(sum, data) * cast(sum, weights));
    encoding_.shared = 1;
    encoding_.dot = dot;
    return tile::can_multiply(dot, cut) ? with_encoding(cut, encoding_) : Scalar();
  }

 private:
  /// Whether it is a product such as attention's scores, whose two operands are worth rounding.
  bool rounds_activations(const OptimizeOptions& options) const {
    const Indices& steps = contraction_.sum->indices;
    if (options.precision != DType::BF16 || !machine::has_fast_bfloat16(options.target) ||
        weights_->op != ScalarOp::Load || weights_.dtype() != DType::F32 ||
        data_.dtype() != DType::F32 || editor_.is_constant(value_read(weights_)) ||
        steps.size() != 1 || !dimension_of(steps[0]))
      return false;
    int64_t rows = 1;
    for (const Index& axis : piece_.axes)
      rows *= uses_axis(weights_, axis) ? 1 : editor_.typical(axis.extent());
    // A deeper sum runs over keys, in chunks beside a softmax that works in float32.
    auto depth = steps[0].extent().as_constant();
    return rows >= kFewestRowsToRound && depth && *depth % 2 == 0 && *depth <= kWidestHead;
  }

  void round_shared() {
    Indices axes = make_axes(editor_.type(value_read(weights_)).shape);
    Scalar rounded =
        derived_.load(axes, cast(DType::BF16, editor_.at(value_read(weights_), axes)), "rounded");
    weights_ = cast(DType::F32, substitute(rounded, axes, weights_->indices));
  }

  Dot choose_integers(const Target& target, int most_rows) {
    auto data = value_range(data_factor_);
    auto weights = value_range(weights_);
    if (!is_integer(weights_.dtype()) || size_of(contraction_.shared.dtype()) > 2 ||
        size_of(data_.dtype()) > 2 || data_factor_->args[0].get() != data_.get() || !data ||
        !weights)
      return {};
    Dot dot = machine::integer_dot(*data, *weights, target, most_rows);
    const auto& tensor = editor_.graph().values[value_read(contraction_.shared)].constant;
    if (dot != kDotOfShorts || weights_->op != ScalarOp::Load || !tensor ||
        tensor->dtype != DType::I8)
      return dot;
    Dot faster = machine::integer_dot(*data, {-kLargestSmallWeight, kLargestSmallWeight}, target);
    auto is_small = [](int8_t weight) { return std::abs(weight) <= kLargestSmallWeight; };
    if (faster == dot || !all_elements<int8_t>(*tensor, is_small)) return dot;
    // This changes no weight, but it lets the kernel show that nothing saturates.
    weights_ = min(max(weights_, integer(DType::I8, -kLargestSmallWeight)),
                   integer(DType::I8, kLargestSmallWeight));
    return faster;
  }

  Dot choose_bfloat16(const OptimizeOptions& options, int most_rows) const {
    bool may_round = data_.dtype() == DType::F32 && options.precision == DType::BF16;
    bool suits = contraction_.sum.dtype() == DType::F32 && weights_->op == ScalarOp::Load &&
                 weights_.dtype() == DType::BF16 && (may_round || data_.dtype() == DType::BF16);
    return suits ? machine::bfloat16_dot(options.target, most_rows) : Dot();
  }

  /// The only dimension of the data that moves with an axis, if it moves an element for each step.
  std::optional<size_t> dimension_of(const Index& axis) const {
    const Indices& at = data_->indices;
    auto moves = [&](const Index& index) { return index.uses(axis); };
    auto found = std::ranges::find_if(at, moves);
    if (std::ranges::count_if(at, moves) != 1 || moves(*found - axis)) return std::nullopt;
    return found - at.begin();
  }

  /// Takes the axis that wastes the fewest fields, and among those the last. It takes none that
  /// wastes more than `least`.
  void choose_axis(double least) {
    const Indices& steps = contraction_.sum->indices;
    bool is_window = is_windowed(data_, steps) && !contraction_.blocks;
    for (const Index& axis : steps) {
      auto dimension = dimension_of(axis);
      bool divides = exact_div(axis.extent(), fields_).has_value();
      // An axis that the weights unpack along cannot be one of fields.
      auto without_load = [](const Scalar& x) { return x->is_load() ? integer(x.dtype(), 0) : x; };
      bool unpacks = uses_axis(rewrite(weights_, without_load), axis);
      if (unpacks || !uses_axis(data_, axis) || (!dimension && (is_window || !divides))) continue;
      int64_t extent = std::max<int64_t>(editor_.typical(axis.extent()), 1);
      double waste =
          static_cast<double>(ceil_divide(extent, fields_) * fields_) / static_cast<double>(extent);
      if (waste > least) continue;
      std::tie(least, cut_, dimension_) = std::tie(waste, axis, dimension);
    }
  }

  /// The data at `step`, from a tensor of `dtype` whose last dimension is the one that is cut.
  Scalar data_along_dimension(DType dtype, const Index& step, const Index& more) {
    size_t d = *dimension_;
    ValueId value = value_read(data_);
    Indices shape = editor_.type(value).shape;
    Indices at = data_->indices;
    at[d] = at[d] - cut_ + step;
    if (dtype == data_.dtype() && more == 0 && d + 1 == at.size()) return editor_.at(value, at);
    Index length = shape[d];
    shape[d] = length + more;
    Indices axes = make_axes(shape);
    // Padding and conversion make one stage.
    auto padding = editor_.users(value) == 1 ? paddings_.find(value) : paddings_.end();
    Scalar body = editor_.at(value, axes);
    if (padding != paddings_.end() && more == 0)
      body = substitute(padding->second.body, padding->second.axes, axes);
    body = through_padding(body, [&](const Scalar& x) { return cast(dtype, x); });
    if (more != 0) body = guard(in_range(axes[d], 0, length), body, integer(dtype, 0));
    for (Indices* list : {&axes, &at})
      std::rotate(list->begin() + static_cast<int>(d), list->begin() + static_cast<int>(d) + 1,
                  list->end());
    return editor_.at(value_read(derived_.copy(axes, body, "fields", Node::Purpose::Stage)), at);
  }

  /// The same, from a copy in the order of use, which the products that read this data share.
  Scalar data_in_order(DType dtype, const Index& step, const Indices& steps) {
    Scalar element = cast(dtype, substitute(data_, {cut_}, {step}));
    Indices rows = axes_used_by(element, piece_.axes);
    Indices depth = axes_used_by(element, concatenated(outer_, steps));
    Indices extents = extents_of(depth);
    // One flat dimension, so that the copy is the same whatever the weights' blocks are.
    Index flat = Index::axis(product(extents));
    Scalar copy = derived_.copy(concatenated(rows, {flat}),
                                substitute(element, depth, delinearize(flat, extents)), "fields",
                                Node::Purpose::None);
    return substitute(copy, {flat}, {linearize(depth, extents)});
  }

  /// Lengthens the axis that is cut, with weights of zero at its end.
  void pad_weights(const Index& length) {
    if (length == cut_.extent()) return;
    const Scalar& load = contraction_.shared;
    Indices axes = axes_used_by(
        load, concatenated(concatenated(piece_.axes, outer_), contraction_.sum->indices));
    Index longer = Index::axis(length);
    std::ranges::replace(axes, cut_, longer);
    Scalar body = guard(in_range(longer, 0, cut_.extent()), substitute(load, {cut_}, {longer}),
                        integer(load.dtype(), 0));
    Scalar padded = derived_.copy(axes, body, "padded", Node::Purpose::None);
    cut_ = longer;
    weights_ = replace_node(weights_, load, padded);
  }

  Editor& editor_;
  DerivedValues& derived_;
  const std::map<ValueId, Piece>& paddings_;
  const Piece& piece_;
  const Contraction& contraction_;
  Encoding encoding_;
  Scalar data_;
  Scalar data_factor_;
  Scalar weights_;  ///< Their factor, without its conversion to the sum's type.
  Indices outer_;   ///< The axes of the sum of blocks, if there is one.
  int64_t fields_ = 1;
  Index cut_;  ///< The axis that is cut into fields.
  std::optional<size_t> dimension_;
};

}  // namespace

void dot_products(Graph& graph, const OptimizeOptions& options) {
  Editor editor(graph);
  DerivedValues derived(editor);
  std::map<ValueId, Piece> paddings;
  editor.expand_kernels([&](Node& node, std::vector<Node>& before) {
    const Piece* piece = plain_piece(node);
    if (piece == nullptr) return;
    if (piece->body->op == ScalarOp::Guard && !contains(piece->body, ScalarOp::Reduce))
      paddings[node.results[0]] = *piece;
    auto contraction = find_contraction(editor, *piece);
    if (!contraction || contraction->sum->encoding) return;
    derived.start(node, before);
    Scalar sum = FieldCutter(editor, derived, paddings, *piece, *contraction).run(options);
    if (!sum) {  // Its last axis may count fields already.
      Encoding encoding = contraction->encoding(*piece);
      encoding.dot = machine::dot_for(contraction->sum, options.target);
      sum = with_encoding(contraction->sum, encoding);
    }
    node.kernel()->pieces[0].body = replace_node(piece->body, contraction->sum, sum);
    editor.update_operands(node);
  });
  editor.finish();
}

}  // namespace insitu::passes
