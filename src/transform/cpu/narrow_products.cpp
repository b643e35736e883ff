#include <algorithm>
#include <array>
#include <set>

#include "target/instructions.h"
#include "transform/derived_values.h"
#include "transform/expressions.h"
#include "transform/fold.h"
#include "transform/passes.h"
#include "transform/quantized.h"

namespace insitu::passes {
namespace {

/// Sums of this many products of centred bytes are exact in an int32, and in a float32.
constexpr int64_t kDeepestIntegerSum = INT32_MAX / (255 * 255);
constexpr int64_t kDeepestFloatSum = (1 << 24) / (255 * 255);
/// The blocks whose integer sums are scaled, and those whose scales a loop holds, largest first.
constexpr std::array<int64_t, 3> kIntegerBlocks = {32, 16, 8};
constexpr std::array<int64_t, 6> kScaledBlocks = {256, 128, 64, 32, 16, 8};

Scalar whole(const Scalar& x) { return cast(DType::I32, x); }
Scalar real(const Scalar& x) { return cast(DType::F32, x); }
Scalar tidied(const Scalar& x) { return rewrite(x, simplify_node); }
bool is_zero(const Scalar& x) { return x->op == ScalarOp::Constant && x->bits == 0; }
Scalar times(const Scalar& x, const Scalar& scale) { return scale ? x * scale : x; }

bool varies_along(const Quantized& number, const Indices& axes) {
  return std::ranges::any_of(std::array{number.zero, number.scale, number.offset},
                             [&](const Scalar& x) { return x && !axes_used_by(x, axes).empty(); });
}

/// The bytes that `x` takes four bits of, from bit `shift` on, or null.
Scalar nibble_source(const Scalar& x, uint64_t shift) {
  auto holds = [](const Scalar& node, ScalarOp op, uint64_t bits) {
    return node->op == op && node->args[1]->op == ScalarOp::Constant && node->args[1]->bits == bits;
  };
  if (x->op == ScalarOp::Cast) return nibble_source(x->args[0], shift);
  if (!holds(x, ScalarOp::And, 15) || !holds(x->args[0], ScalarOp::ShiftRight, shift)) return {};
  const Scalar& bytes = x->args[0]->args[0];
  Scalar load = bytes->op == ScalarOp::Cast ? bytes->args[0] : bytes;
  return load->op == ScalarOp::Load && load.dtype() == DType::U8 ? load : Scalar();
}

/// Rewrites one sum of products.
class ProductNarrower {
 public:
  ProductNarrower(Editor& editor, const Decoder& decoder, DerivedValues& derived,
                  const Target& target, const Piece& piece, const Scalar& sum)
      : editor_(editor),
        decoder_(decoder),
        derived_(derived),
        target_(target),
        axes_(piece.axes),
        sum_(sum),
        steps_(sum->indices) {}

  /// The sum in its new form, or null.
  Scalar run() {
    for (const Scalar& factor : sum_->args[0]->args) {
      Scalar load = factor;
      while (load->op == ScalarOp::Cast && size_of(load.dtype()) > size_of(load->args[0].dtype()))
        load = Scalar(load->args[0]);
      if (load->op != ScalarOp::Load || !reads_operand(load)) return {};
      operands_.push_back({factor, load, make_axes(editor_.type(value_read(load)).shape)});
    }
    if (is_weight(operands_[0]) && !is_weight(operands_[1])) std::swap(operands_[0], operands_[1]);
    bool is_integer_sum = sum_.dtype() == DType::I32;
    if (!is_integer_sum && (sum_.dtype() != DType::F32 || !is_weight(weights()))) return {};
    if (!decode(operands_[1])) {
      if (is_integer_sum) return {};
      Scalar sum = with_offsets();
      return sum ? sum : with_converted_weights();
    }
    if (decode(operands_[0]) && data().number.zero.dtype() == DType::I32) {
      if (Scalar sum = in_integers(is_integer_sum)) return sum;
    }
    return is_integer_sum ? Scalar() : with_unpacked_weights();
  }

 private:
  struct Operand {
    Scalar factor;
    Scalar load;
    Indices axes;      ///< Of the tensor that it loads.
    Quantized number;  ///< Over those.

    Quantized in_sum() const { return number.at(axes, load->indices); }
  };

  const Operand& data() const { return operands_[0]; }
  const Operand& weights() const { return operands_[1]; }
  bool is_weight(const Operand& operand) const {
    return decoder_.is_weight(value_read(operand.load));
  }

  bool decode(Operand& operand) const {
    auto number = decoder_.decode(editor_.at(value_read(operand.load), operand.axes));
    if (number) operand.number = *number;
    return number.has_value();
  }

  Scalar with_offsets() {
    auto number =
        decoder_.decode_with_offset(editor_.at(value_read(weights().load), weights().axes));
    if (!number || !decode(operands_[0]) || data().number.zero.dtype() != DType::I32) return {};
    operands_[1].number = *number;
    return in_blocks();
  }

  Scalar in_integers(bool is_integer_sum) {
    if (varies_along(data().in_sum(), steps_) || varies_along(weights().in_sum(), steps_))
      return is_integer_sum ? Scalar() : in_blocks();
    if (weights().number.zero.dtype() != DType::I32) return {};
    Index depth = product(extents_of(steps_));
    Scalar sum;
    if (is_depthwise() && provably_at_most(depth, kDeepestFloatSum)) {
      sum = window_sum();
    } else if (is_integer_sum || (provably_at_most(depth, kDeepestIntegerSum) && !is_depthwise())) {
      sum = byte_sum();
    }
    if (!sum) return {};
    if (is_integer_sum) return whole(sum);
    Scalar scale = data().in_sum().scale;
    if (Scalar other = weights().in_sum().scale) scale = times(other, scale);
    return times(real(sum), scale ? stored(scale, "scales") : scale);
  }

  /// Whether each result sums a window of one channel, so that there is nothing to take dots along.
  bool is_depthwise() const {
    Indices taps;
    for (const Index& index : data().load->indices) {
      Scalar position = load(Source::result(), DType::I32, {index});
      if (is_windowed(position, steps_)) collect_axes(index, taps);
    }
    Indices channels = axes_used_by(weights().load, axes_);
    return axes_used_by(data().load, channels) == channels &&
           std::ranges::all_of(
               steps_, [&](const Index& step) { return std::ranges::count(taps, step) > 0; });
  }

  /// sum((x - a) w) = sum(x w) - a sum(w), of centred weights, in float32.
  Scalar window_sum() {
    const Quantized& number = weights().number;
    Scalar centred = is_zero(number.zero)
                         ? narrowed(number.code)
                         : cast(DType::I16, tidied(whole(number.code) - number.zero));
    Scalar w = substitute(derived_.load(weights().axes, centred, "centred", Node::Purpose::Stage),
                          weights().axes, weights().load->indices);
    Quantized x = as_bytes(data(), narrowed(data().number.code).dtype());
    auto total = [&](const Scalar& term) { return reduce_over(ScalarOp::Add, steps_, term); };
    Scalar sum = total(real(x.code) * real(w));
    return is_zero(x.zero) ? sum : sum - stored(total(real(w)) * real(x.zero), "offsets");
  }

  static Scalar narrowed(const Scalar& code) {
    return cast(value_range(code)->fits(DType::I8) ? DType::I8 : DType::U8, code);
  }

  /// A load of a tensor that holds an expression for each value of the axes that it uses.
  Scalar stored(const Scalar& x, const char* suffix, const Indices& more_axes = {}) {
    Scalar body = tidied(x);
    if (reads_in(body).empty()) return body;
    return derived_.load(axes_used_by(body, concatenated(axes_, more_axes)), body, suffix);
  }

  /// The operand in the sum, with its codes loaded from a tensor of `dtype`.
  Quantized as_bytes(const Operand& operand, DType dtype) {
    Quantized number = operand.number;
    if (!value_range(number.code)->fits(dtype))
      number = number.shifted(dtype == DType::U8 ? 128 : -128);
    Scalar codes = through_padding(number.code, [&](const Scalar& x) { return cast(dtype, x); });
    number.code = derived_.load(operand.axes, codes, "bytes");
    return number.at(operand.axes, operand.load->indices);
  }

  bool has_nibbles() const {
    ValueRange range = *value_range(weights().number.code);
    return range.high - range.low < 16 && is_weight(weights()) && steps_.size() == 1 &&
           exact_div(steps_[0].extent(), 2);
  }

  /// The weights at `step`, whose last axis picks a half of a byte. They are unpacked in `dtype`.
  Quantized as_nibbles(const Indices& axes, const Index& step, DType dtype) {
    Quantized number = weights().in_sum();
    number = number.shifted(-value_range(number.code)->low);
    Index pair = Index::axis(floor_div(steps_[0].extent(), 2));
    Scalar low = number.at(steps_, {2 * pair}).code;
    Scalar high = number.at(steps_, {2 * pair + 1}).code;
    Scalar bytes = nibble_source(low, 0);
    Scalar other = nibble_source(high, 4);
    if (!bytes || !other || bytes->source != other->source || bytes->indices != other->indices) {
      Scalar both = whole(low) | binary(ScalarOp::ShiftLeft, whole(high), integer(DType::I32, 4));
      bytes = stored(cast(DType::U8, both), "nibbles", {pair});
    }
    Scalar shift = cast(dtype, index_value(4 * axes.back()));
    Scalar byte = cast(dtype, substitute(bytes, {pair}, {floor_div(step, 2)}));
    number = number.at(steps_, {step});
    number.code = binary(ScalarOp::ShiftRight, byte, shift) & integer(dtype, 15);
    return number;
  }

  /// Whether the codes are packed so that shifts and masks of words give four neighbours at once.
  bool has_quads(int64_t block) const {
    if (block < 16) return false;
    Indices axes = axes_of_runs(steps_[0].extent(), {block, 8, 4});
    Scalar code = weights().in_sum().at(steps_, {linearize(axes, extents_of(axes))}).code;
    return code.dtype() == DType::U8 && value_range(code)->fits(DType::I8) &&
           uses_axis(code, axes[2]) && tile::is_fieldwise(code, {axes.begin() + 1, axes.end()});
  }

  /// The largest block within which a factor of the weights' scale, or of their offset, is the
  /// same.
  int64_t widest_scaled_block() const {
    Quantized w = weights().in_sum();
    int64_t widest = block_of({w}, kScaledBlocks).value_or(0);
    Scalar factors = w.offset ? w.scale * w.offset : w.scale;
    for (const Read& read : factors ? reads_in(factors) : std::vector<Read>()) {
      if (uses_axis(read.load, steps_[0]))
        widest =
            std::max(widest, block_of({{w.code, w.zero, read.load}}, kScaledBlocks).value_or(0));
    }
    return widest;
  }

  /// New axes for the sum: runs of each size in turn, and then what is left of its depth.
  static Indices axes_of_runs(const Index& depth, std::vector<int64_t> runs) {
    Indices extents;
    Index rest = depth;
    runs.push_back(1);
    for (int64_t run : runs) {
      extents.push_back(floor_div(rest, run));
      rest = run;
    }
    return make_axes(extents);
  }

  /// The largest of `blocks` within which the numbers' scales and zero points stay the same.
  template <size_t kCount>
  std::optional<int64_t> block_of(const std::vector<Quantized>& numbers,
                                  const std::array<int64_t, kCount>& blocks) const {
    for (int64_t block : blocks) {
      if (steps_.size() != 1 || !exact_div(steps_[0].extent(), block)) continue;
      Indices axes = axes_of_runs(steps_[0].extent(), {block});
      if (std::ranges::none_of(numbers, [&](const Quantized& number) {
            return varies_along(number.at(steps_, {axes[0] * block + axes[1]}), {axes[1]});
          }))
        return block;
    }
    return std::nullopt;
  }

  /// sum((x - a)(w - b)) = sum(x w) - a sum(w - b) - b sum(x), which may wrap only on its way.
  Scalar byte_sum() {
    Quantized x =
        as_bytes(data(), machine::byte_type_for(*value_range(data().number.code), target_));
    Indices steps = steps_;
    Quantized w;
    if (has_nibbles()) {
      steps = axes_of_runs(steps_[0].extent(), {2});
      Index step = linearize(steps, extents_of(steps));
      w = as_nibbles(steps, step, DType::U8);
      x = x.at(steps_, {step});
    } else {
      // Where either sign multiplies as fast, a shift would only add a zero point to correct for.
      const bool keeps_sign = machine::takes_any_signs(target_) && is_zero(weights().number.zero);
      w = as_bytes(weights(), keeps_sign ? narrowed(weights().number.code).dtype() : DType::I8);
    }
    auto total = [&](const Scalar& term) { return reduce_over(ScalarOp::Add, steps, term); };
    Scalar sum = total(whole(x.code) * whole(w.code));
    if (!is_zero(x.zero)) {
      Scalar columns = total(whole(w.code) - w.zero);
      sum = sum - (x.zero->op == ScalarOp::Constant ? stored(columns * x.zero, "offsets")
                                                    : stored(columns, "totals") * x.zero);
    }
    return is_zero(w.zero) ? sum : sum - stored(total(whole(x.code)), "totals") * w.zero;
  }

  /// The integer sum of each block, times the scales of the block's data and weights.
  Scalar in_blocks() {
    auto block = block_of({data().in_sum(), weights().in_sum()}, kIntegerBlocks);
    if (!block || !is_zero(data().number.zero) ||
        !value_range(data().number.code)->fits(DType::I8) || !data().number.scale)
      return {};
    std::vector<int64_t> runs = {*block};
    if (int64_t wider = widest_scaled_block(); wider > block) runs.insert(runs.begin(), wider);
    auto outer_count = static_cast<int>(runs.size());
    bool in_quads = has_quads(*block);
    if (in_quads) runs.insert(runs.end(), {8, 4});
    if (!in_quads && has_nibbles()) runs.push_back(2);
    Indices axes = axes_of_runs(steps_[0].extent(), runs);
    Indices outer(axes.begin(), axes.begin() + outer_count);
    Indices inner(axes.begin() + outer_count, axes.end());
    Index step = linearize(axes, extents_of(axes));
    Quantized x = as_bytes(data(), DType::I8).at(steps_, {step});
    Quantized w = in_quads ? weights().in_sum().at(steps_, {step})
                  : has_nibbles()
                      ? as_nibbles(axes, step, DType::U8)
                      : as_bytes(weights(), machine::mixes_signs(target_) ? DType::U8 : DType::I8)
                            .at(steps_, {step});
    Scalar term = real(reduce_over(ScalarOp::Add, inner, whole(x.code) * whole(w.code))) * x.scale;
    Scalar total = real(reduce_over(ScalarOp::Add, inner, whole(x.code))) * x.scale;
    if (!is_zero(w.zero)) {
      term = w.zero->op == ScalarOp::Constant
                 ? term + stored(total * -real(w.zero), "offsets", outer)
                 : term + stored(-total, "totals", outer) * real(zero_points(w.zero, outer));
    }
    term = times(term, w.scale);
    if (w.offset) term = term + stored(-total, "totals", outer) * w.offset;
    return reduce_over(ScalarOp::Add, outer, term);
  }

  /// Whole zero points that are packed in the file get a byte each.
  Scalar zero_points(const Scalar& zero, const Indices& axes) {
    auto range = value_range(zero);
    return stored(range && range->fits_byte() ? narrowed(zero) : zero, "zeros", axes);
  }

  /// The data stays float32, and each weight is worked out where it is used.
  Scalar with_unpacked_weights() {
    Quantized w = weights().in_sum();
    if (editor_.is_constant(value_read(weights().load))) return {};
    std::vector<int64_t> runs;
    if (auto block = varies_along(w, steps_) ? block_of({w}, kScaledBlocks) : std::nullopt)
      runs.push_back(*block);
    if (has_nibbles()) runs.push_back(2);
    Indices axes = runs.empty() ? steps_ : axes_of_runs(steps_[0].extent(), runs);
    Indices steps = runs.empty() ? steps_ : Indices{linearize(axes, extents_of(axes))};
    w = has_nibbles() ? as_nibbles(axes, steps[0], DType::I32)
                      : as_bytes(weights(), narrowed(w.code).dtype()).at(steps_, steps);
    Scalar weight = real(w.code);
    if (!is_zero(w.zero)) {
      bool spans_blocks = !axes_used_by(w.zero, {axes.back()}).empty();
      weight = weight - tidied(real(spans_blocks ? w.zero : zero_points(w.zero, axes)));
    }
    bool is_outside = !w.scale || axes_used_by(w.scale, axes).empty();
    Scalar sum = reduce_over(
        ScalarOp::Add, axes,
        substitute(data().factor, steps_, steps) * (is_outside ? weight : weight * w.scale));
    return is_outside ? times(sum, w.scale) : sum;
  }

  /// Weights of 16-bit floats that the model converts before it multiplies.
  Scalar with_converted_weights() {
    if (editor_.is_constant(value_read(weights().load))) return {};
    Scalar element =
        decoder_.expand_weights(editor_.at(value_read(weights().load), weights().axes));
    DType dtype = DType::F32;
    Scalar narrow = through_padding(element, [&](const Scalar& x) {
      if (x->op == ScalarOp::Cast && x->args[0]->op == ScalarOp::Load) dtype = x->args[0].dtype();
      return x->op == ScalarOp::Cast && x->args[0].dtype() == dtype ? x->args[0] : cast(dtype, x);
    });
    bool is_padded = element->op == ScalarOp::Guard && element->args[2]->bits != 0;
    if ((dtype != DType::F16 && dtype != DType::BF16) || element.dtype() != DType::F32 || is_padded)
      return {};
    Scalar load = substitute(derived_.load(weights().axes, narrow, "halves"), weights().axes,
                             weights().load->indices);
    return replace_node(sum_, weights().load, real(load));
  }

  Editor& editor_;
  const Decoder& decoder_;
  DerivedValues& derived_;
  const Target& target_;
  Indices axes_;
  Scalar sum_;
  Indices steps_;
  std::vector<Operand> operands_;  ///< The data, and then the weights if there are any.
};

/// Folds what `simplify` left for this pass, and what follows from it.
void fold_widenings(Graph& graph) {
  Editor editor(graph);
  std::set<ValueId> folded;
  for_each_node(graph.body, [&](Node& node) {
    if (node.kernel() == nullptr) return;
    ValueId result = node.results[0];
    bool follows =
        std::ranges::any_of(node.operands, [&](ValueId x) { return folded.contains(x); });
    if ((follows || widens_weights(editor, node)) && fold_node(editor, node)) folded.insert(result);
  });
  editor.finish();
}

}  // namespace

void narrow_products(Graph& graph, const OptimizeOptions& options) {
  if (std::ranges::none_of(graph.values, [](const Value& value) {
        return size_of(value.type.dtype) <= 2 && value.type.dtype != DType::Bool;
      }))
    return;
  Editor editor(graph);
  Decoder decoder(editor);
  DerivedValues derived(editor);
  editor.expand_kernels([&](Node& node, std::vector<Node>& before) {
    decoder.learn(node);
    if (plain_piece(node) == nullptr) return;
    Piece& piece = node.kernel()->pieces[0];
    std::vector<Scalar> sums = reductions_in(piece.body);
    bool is_conditional = contains(piece.body, ScalarOp::Guard);
    if (contains(piece.body, ScalarOp::Lookup)) {
      if (sums.empty()) piece.body = decoder.expand_weights(piece.body);
    } else if (sums.size() == 1 && !is_conditional && is_sum_of_products(sums[0])) {
      derived.start(node, before);
      Scalar sum = ProductNarrower(editor, decoder, derived, options.target, piece, sums[0]).run();
      if (sum) piece.body = tidied(replace_node(piece.body, sums[0], sum));
    }
    editor.update_operands(node);
  });
  editor.finish();
  fold_widenings(graph);
}

}  // namespace insitu::passes
