#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "kernel/interpreter.h"
#include "support/arithmetic.h"
#include "target/instructions.h"
#include "transform/cpu/toom_cook.h"
#include "transform/cpu/winograd_fallback.h"
#include "transform/derived_values.h"
#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

using toom_cook::Matrix;
using toom_cook::transform_tile;
using winograd_fallback::kWeightScale;

constexpr int64_t kTaps = 3;
/// A product over fewer tiles than this waits for its loads.
constexpr double kFewestTiles = 4;
/// A call transforms the weights again for about so many tiles, or else holds them whole.
constexpr double kTilesInBand = 64;
constexpr double kMostWeightGrowth = 0.5;
/// Any model's weights may grow by this much, which is nothing beside its process.
constexpr double kFreeWeightGrowth = 2 << 20;

/// sum(data[n, h + r, w + s, c] * weights[...]) over r, s and c, for each n, h, w and o.
struct Convolution {
  Contraction contraction;
  Index batch, row, column, output;
  int64_t inputs = 0;
  int64_t outputs = 0;

  bool is_integer() const { return contraction.sum.dtype() == DType::I32; }
};

/// Whether it sums bytes that the CPU would widen to int16 anyway, which leaves room to transform.
bool has_room(const Contraction& found, const Target& target) {
  auto is_byte = [](const Scalar& factor) {
    return factor->op == ScalarOp::Cast && factor->args[0]->op == ScalarOp::Load &&
           size_of(factor->args[0].dtype()) == 1;
  };
  return found.sum.dtype() == DType::I32 && found.shared.dtype() == DType::I8 &&
         std::ranges::all_of(found.sum->args[0]->args, is_byte) &&
         exact_div(found.sum->indices.back().extent(), 2) &&
         machine::integer_dot(ValueRange::of(found.data.dtype()), ValueRange::of(DType::I8),
                              target) == kDotOfShorts;
}

std::optional<Convolution> find_convolution(const Editor& editor, const Node& node,
                                            const OptimizeOptions& options) {
  const Piece* piece = plain_piece(node);
  auto found = piece != nullptr ? find_contraction(editor, *piece) : std::nullopt;
  if (!found || found->sum->indices.size() != 3 || found->data->indices.size() != 4 ||
      found->blocks || !editor.is_constant(value_read(found->shared))) {
    return std::nullopt;
  }
  bool is_real = found->data.dtype() == DType::F32 && found->sum.dtype() == DType::F32 &&
                 (found->shared.dtype() == DType::F32 || found->shared.dtype() == DType::BF16);
  if (!is_real && !has_room(*found, options.target)) return std::nullopt;
  const Indices& taps = found->sum->indices;
  const Indices& at = found->data->indices;
  Convolution match{*found, at[0], at[1] - taps[0], at[2] - taps[1], piece->axes[found->lane_axis]};
  Indices weight_axes;
  for (const Index& index : found->shared->indices) collect_axes(index, weight_axes);
  for (const Index& axis : {taps[0], taps[1], taps[2], match.output}) std::erase(weight_axes, axis);
  Indices places = {match.batch, match.row, match.column, match.output, taps[0], taps[1], taps[2]};
  std::sort(places.begin(), places.end());
  if (taps[0].extent() != kTaps || taps[1].extent() != kTaps || at[3] != taps[2] ||
      !match.row.is_axis() || !match.column.is_axis() ||
      !(match.batch.is_axis() || match.batch == 0) || !weight_axes.empty() ||
      std::adjacent_find(places.begin(), places.end()) != places.end() ||
      !(taps[2].extent() * match.output.extent()).is_constant()) {
    return std::nullopt;
  }
  match.inputs = taps[2].extent().constant_term();
  match.outputs = match.output.extent().constant_term();
  return match;
}

/// [row, column, input, output].
Tensor gather_taps(Editor& editor, const Convolution& found, DType dtype) {
  Indices axes = found.contraction.sum->indices;
  axes.push_back(found.output);
  const Scalar& load = found.contraction.shared;
  Kernel gather{.operands = {editor.type(value_read(load))},
                .result = {dtype, extents_of(axes)},
                .pieces = {{axes, axes, cast(dtype, with_source(load, Source::operand(0)))}}};
  return interpret(gather, {*editor.graph().values[value_read(load)].constant});
}

/// Integer transforms give a multiple of each sum, modulo 2^32. An odd factor can be undone, but
/// each factor of 2 costs a bit.
int lost_bits(const toom_cook::Transforms& transforms) {
  return 2 * std::countr_zero(static_cast<uint64_t>(transforms.factor));
}

/// Whether the weights prove that no data gives a sum which needs the bits that are lost.
bool stays_exact(Editor& editor, const Convolution& found, int64_t size) {
  int64_t most = (INT32_MAX >> lost_bits(toom_cook::integer_transforms(size))) / UINT8_MAX;
  int64_t depth = kTaps * kTaps * found.inputs;
  if (depth * -INT8_MIN <= most) return true;
  Tensor taps = gather_taps(editor, found, DType::I8);
  const auto* weights = reinterpret_cast<const int8_t*>(taps.data);
  std::vector<int64_t> totals(found.outputs);
  std::vector<int64_t> magnitudes(found.outputs);
  for (int64_t step = 0; step < depth; ++step) {
    for (int64_t output = 0; output < found.outputs; ++output, ++weights) {
      totals[output] += *weights;
      magnitudes[output] += std::abs(*weights);
    }
  }
  // Twice the sum of the positive weights, or of the negative ones.
  return std::ranges::equal(totals, magnitudes, [&](int64_t total, int64_t magnitude) {
    return magnitude + std::abs(total) <= 2 * most;
  });
}

/// A way to compute one convolution, with the multiply-adds that it saves and the bytes that it
/// adds.
struct Choice {
  int64_t size = 1;  ///< Of a tile.
  /// Whether the model holds the transformed weights. Otherwise each call transforms the taps.
  bool is_stored = false;
  double saved = 0;
  double bytes = 0;
};

Choice weigh(const Editor& editor, const Convolution& found, Choice choice, const Target& target) {
  const Costs& costs = target.costs;
  const int64_t size = choice.size;
  auto height = editor.typical(found.row.extent());
  auto width = editor.typical(found.column.extent());
  auto pairs = static_cast<double>(found.inputs * found.outputs);
  auto points = static_cast<double>((size + 2) * (size + 2));
  auto tiles = static_cast<double>(ceil_divide(height, size) * ceil_divide(width, size));
  const double bands = 1 + tiles / kTilesInBand;
  const double rows = choice.is_stored
                          ? std::max(tiles, costs.weight_fetch_cost)
                          : std::max(tiles, kFewestTiles) + bands * costs.weight_transform_cost;
  const double tiled = costs.transformed_product_factor * points *
                       (pairs * rows + tiles * costs.transform_cost *
                                           static_cast<double>(found.inputs + found.outputs));
  auto pixels = static_cast<double>(height * width);
  auto width_of_weight = static_cast<double>(size_of(found.contraction.shared.dtype()));
  if (!found.is_integer())
    pixels = std::max(pixels, costs.weight_fetch_cost) * costs.direct_product_factor;
  // Direct products of bfloat16 may take half the time. The transformed ones need float32's digits.
  if (found.contraction.shared.dtype() == DType::BF16 && machine::has_fast_bfloat16(target))
    pixels /= 2;
  choice.saved = pairs * kTaps * kTaps * pixels - tiled;
  if (choice.is_stored) choice.bytes = pairs * (4 * points - width_of_weight * kTaps * kTaps);
  return choice;
}

/// Spends the budget of bytes a step at a time, on whatever saves the most for each byte.
std::map<ValueId, Choice> choose_sizes(Editor& editor, const OptimizeOptions& optimize) {
  double budget = 0;
  for (const Value& value : editor.graph().values) {
    if (value.constant)
      budget += kMostWeightGrowth * static_cast<double>(value.constant->byte_count());
  }
  // Panels are padded too. Narrow weights gain less for their bytes, and where bfloat16 is no
  // faster, asking for it is asking for small weights.
  if (optimize.precision != DType::BF16) {
    budget = std::max(budget * 0.95, kFreeWeightGrowth);
  } else {
    budget = machine::has_fast_bfloat16(optimize.target) ? budget / 2 : 0;
  }
  std::vector<std::pair<ValueId, Choice>> options;
  std::map<ValueId, Choice> chosen;
  for_each_node(editor.graph().body, [&](const Node& node) {
    auto found = find_convolution(editor, node, optimize);
    if (!found) return;
    for (int64_t size : {4, 2}) {
      const Choice at_each_call = weigh(editor, *found, {size}, optimize.target);
      if (at_each_call.saved > chosen[node.results[0]].saved &&
          (!found->is_integer() || stays_exact(editor, *found, size)))
        chosen[node.results[0]] = at_each_call;
      // Transformed bytes would take eight times the room.
      if (!found->is_integer())
        options.emplace_back(node.results[0], weigh(editor, *found, {size, true}, optimize.target));
    }
  });
  while (true) {
    double best_yield = 0;
    const std::pair<ValueId, Choice>* best = nullptr;
    for (const auto& option : options) {
      const Choice& now = chosen[option.first];
      double bytes = option.second.bytes - now.bytes;
      if (bytes <= 0 || bytes > budget || (option.second.saved - now.saved) / bytes <= best_yield)
        continue;
      best_yield = (option.second.saved - now.saved) / bytes;
      best = &option;
    }
    if (best == nullptr) return chosen;
    budget -= best->second.bytes - chosen[best->first].bytes;
    chosen[best->first] = best->second;
  }
}

/// [a, b, input, output].
Tensor transform_weights(const Tensor& taps, const Convolution& found, const Matrix& matrix) {
  int64_t count = std::ssize(matrix);
  int64_t pairs = found.inputs * found.outputs;
  Tensor transformed = Tensor::allocate(DType::F32, {count, count, found.inputs, found.outputs});
  const auto* from = reinterpret_cast<const float*>(taps.data);
  auto* to = reinterpret_cast<float*>(transformed.data);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    for (int64_t a = 0; a < count; ++a) {
      std::array<double, kTaps> half{};
      for (int64_t tap = 0; tap < kTaps * kTaps; ++tap)
        half.at(tap % kTaps) += matrix[a][tap / kTaps] * from[tap * pairs + pair];
      for (int64_t b = 0; b < count; ++b) {
        to[(a * count + b) * pairs + pair] = static_cast<float>(
            (matrix[b][0] * half[0] + matrix[b][1] * half[1] + matrix[b][2] * half[2]) *
            kWeightScale);
      }
    }
  }
  return transformed;
}

/// Rewrites one convolution.
class WinogradWriter {
 public:
  WinogradWriter(Editor& editor, const Target& target, Node& node, const Convolution& found,
                 const Choice& choice, std::vector<Node>& before)
      : editor_(editor),
        target_(target),
        node_(node),
        found_(found),
        size_(choice.size),
        points_(size_ + 2),
        is_stored_(choice.is_stored),
        before_(before),
        transforms_(found.is_integer() ? toom_cook::integer_transforms(size_)
                    : is_stored_       ? toom_cook::real_transforms(size_)
                                       : toom_cook::unscaled_real_transforms(size_)),
        batch_(found.batch == 0 ? 1 : found.batch.extent()),
        rows_(ceil_div(found.row.extent(), size_)),
        columns_(ceil_div(found.column.extent(), size_)) {}

  void run() {
    std::optional<ValueId> tiles = found_.is_integer() ? integer_tiles() : real_tiles();
    if (!tiles) return;
    Scalar sum = editor_.at(
        *tiles, {found_.batch, floor_div(found_.row, size_), mod(found_.row, size_),
                 floor_div(found_.column, size_), mod(found_.column, size_), found_.output});
    Scalar& body = node_.kernel()->pieces[0].body;
    body = replace_node(body, found_.contraction.sum, found_.is_integer() ? unscaled(sum) : sum);
    editor_.update_operands(node_);
  }

 private:
  ValueId add(const char* suffix, const Indices& shape,
              const std::function<Scalar(const Indices&)>& body) {
    Indices axes = make_axes(shape);
    Indices indices = axes;
    if (shape[0] == 1) indices[0] = 0;
    before_.push_back(editor_.make_node(node_, suffix, axes, body(indices)));
    // Only a whole tile at once shares its partial sums, so none of these may be inlined.
    before_.back().purpose = Node::Purpose::Stage;
    return before_.back().results[0];
  }

  ValueId integer_tiles() {
    ValueId products = panel_products(spread(whole_tiles()), taps_in_panels());
    return add("tiles", shape_of_tiles(), [&](const Indices& i) { return gathered(products, i); });
  }

  std::optional<ValueId> real_tiles() {
    Tensor taps = gather_taps(editor_, found_, DType::F32);
    std::optional<Tensor> channels = winograd_fallback::channel_importance(taps);
    if (!channels) return std::nullopt;
    const std::string name = editor_.graph().values[value_read(found_.contraction.shared)].name;
    ValueId importance =
        editor_.add_value(name + ".importance", {DType::F32, {found_.inputs}}, channels);
    const ValueId weights =
        is_stored_
            ? editor_.add_value(name + ".spread",
                                {DType::F32, {points_, points_, found_.inputs, found_.outputs}},
                                transform_weights(taps, found_, transforms_.weights))
            : taps_in_panels();
    ValueId data = whole_tiles();
    auto data_from = [&](const Index& entry, const Index& top, const Index& left) {
      return [=, this](const Index& row, const Index& column, const Index& channel) {
        return editor_.at(data, {entry, top + row, left + column, channel});
      };
    };
    ValueId ordinary = add("ordinary", {batch_, rows_, columns_}, [&](const Indices& i) {
      Index top = i[1] * size_;
      Index left = i[2] * size_;
      return winograd_fallback::is_ordinary(
          data_from(i[0], top, left), [&](const Index& c) { return editor_.at(importance, {c}); },
          found_.inputs, size_, found_.row.extent() - top, found_.column.extent() - left);
    });
    ValueId products =
        is_stored_ ? stored_products(spread(data), weights) : panel_products(spread(data), weights);
    return add("tiles", shape_of_tiles(), [&](const Indices& i) {
      auto tap = [&](int64_t r, int64_t s, const Index& c) {
        if (!is_stored_)
          return tap_at(weights, r, s, c, i[5]) * number(DType::F32, 1 / kWeightScale);
        return winograd_fallback::recovered_tap(
            [&](int64_t a, int64_t b) { return editor_.at(weights, {a, b, c, i[5]}); },
            transforms_.weights, r, s);
      };
      const double scale = transforms_.factor * transforms_.factor * kWeightScale;
      const Scalar sum = gathered(products, i);
      return with_fallback(
          editor_.at(ordinary, {i[0], i[1], i[3]}),
          transforms_.factor == 1 ? sum * number(DType::F32, 1 / scale)
                                  : sum / number(DType::F32, scale),
          winograd_fallback::direct_sum(data_from(i[0], i[1] * size_ + i[2], i[3] * size_ + i[4]),
                                        tap, found_.inputs));
    });
  }

  Indices shape_of_tiles() const { return {batch_, rows_, size_, columns_, size_, found_.outputs}; }

  /// An element of the tiles, from the products.
  Scalar gathered(ValueId products, const Indices& i) const {
    return transform_tile(transforms_.output, i[2], i[4], [&](int64_t a, int64_t b) {
      return editor_.at(products, {i[0], i[1], i[3], a, b, i[5]});
    });
  }

  /// The data, with zeros up to a whole count of tiles.
  ValueId whole_tiles() {
    ValueId data = value_read(found_.contraction.data);
    if (rows_ * size_ != found_.row.extent() || columns_ * size_ != found_.column.extent()) {
      data = add("padded", {batch_, rows_ * size_ + 2, columns_ * size_ + 2, found_.inputs},
                 [&](const Indices& i) {
                   return guard(in_range(i[1], 0, found_.row.extent() + 2) &
                                    in_range(i[2], 0, found_.column.extent() + 2),
                                editor_.at(data, i), number(found_.contraction.data.dtype(), 0));
                 });
    }
    return data;
  }

  ValueId spread(ValueId data) {
    return add("spread", {batch_, rows_, columns_, points_, points_, found_.inputs},
               [&](const Indices& i) {
                 return transform_tile(transforms_.input, i[3], i[4], [&](int64_t r, int64_t s) {
                   Scalar x = editor_.at(data, {i[0], i[1] * size_ + r, i[2] * size_ + s, i[5]});
                   return found_.is_integer() ? cast(DType::I16, x) : x;
                 });
               });
  }

  Indices shape_of_products() const {
    return {batch_, rows_, columns_, points_, points_, found_.outputs};
  }

  ValueId stored_products(ValueId spread, ValueId weights) {
    return add("products", shape_of_products(), [&](const Indices& i) {
      return reduce(ScalarOp::Add, {found_.inputs}, [&](const Indices& c) {
        return editor_.at(spread, {i[0], i[1], i[2], i[3], i[4], c[0]}) *
               editor_.at(weights, {i[3], i[4], c[0], i[5]});
      });
    });
  }

  /// The products with weights that each call transforms, a panel at a time.
  ValueId panel_products(ValueId spread, ValueId taps) {
    const int64_t width = panel_width();
    const Index panels = ceil_divide(found_.outputs, width);
    const Index words = found_.inputs / fields();
    const DType dtype = found_.contraction.sum.dtype();
    ValueId weights =
        add("weights", with_field({points_, points_, panels, words, width}, fields()),
            [&](const Indices& i) {
              const Index input = i[3] * fields() + (found_.is_integer() ? i[5] : 0);
              return transform_tile(transforms_.weights, i[0], i[1], [&](int64_t r, int64_t s) {
                return tap_at(taps, r, s, input, i[2] * width + i[4]);
              });
            });
    return add("products", shape_of_products(), [&](const Indices& i) {
      Scalar sum = reduce(ScalarOp::Add, with_field({words}, fields()), [&](const Indices& c) {
        const Index input = linearize(c, extents_of(c));
        const Indices place = {i[3], i[4], floor_div(i[5], width), c[0], mod(i[5], width)};
        return cast(dtype, editor_.at(spread, {i[0], i[1], i[2], i[3], i[4], input})) *
               cast(dtype, editor_.at(weights, with_field(place, c.back())));
      });
      return with_encoding(sum, {.column = i[5],
                                 .panel = panels == 1 ? 0 : width,
                                 .dot = found_.is_integer() ? kDotOfShorts : Dot()});
    });
  }

  /// A panel is transformed for all points at once, so it is as narrow as a register tile allows.
  int64_t panel_width() const {
    const DType dtype = found_.contraction.sum.dtype();
    const machine::Panel panel = machine::panel_for({dtype, found_.outputs}, target_);
    const bool halves = panel.vectors == 4 && panel.width() * size_of(dtype) > machine::kCacheLine;
    return halves ? panel.width() / 2 : panel.width();
  }

  /// The inputs in a word. Integers are multiplied in pairs, and so have a last dimension for that.
  int64_t fields() const { return found_.is_integer() ? 2 : 1; }
  Indices with_field(Indices indices, const Index& field) const {
    if (found_.is_integer()) indices.push_back(field);
    return indices;
  }

  /// [panel, word of inputs, row, column, output, field].
  ValueId taps_in_panels() {
    const int64_t width = panel_width();
    Indices i = make_axes(with_field(
        {ceil_divide(found_.outputs, width), found_.inputs / fields(), kTaps, kTaps, width},
        fields()));
    Index output = i[0] * width + i[4];
    Scalar tap = substitute(
        found_.contraction.shared, concatenated(found_.contraction.sum->indices, {found_.output}),
        {i[2], i[3], i[1] * fields() + (found_.is_integer() ? i[5] : 0), output});
    const DType dtype = tap.dtype();
    if (!found_.is_integer())
      tap = cast(dtype, cast(DType::F32, tap) * number(DType::F32, kWeightScale));
    DerivedValues derived(editor_);
    derived.start(node_, before_);
    Scalar padded = guard(in_range(output, 0, found_.outputs), tap, integer(dtype, 0));
    return value_read(derived.copy(i, padded, "taps", Node::Purpose::None));
  }

  /// An element of `taps_in_panels`, in the type that is transformed.
  Scalar tap_at(ValueId taps, int64_t row, int64_t column, const Index& input,
                const Index& output) const {
    const int64_t width = panel_width();
    const Indices place = {floor_div(output, width), floor_div(input, fields()), row, column,
                           mod(output, width)};
    return cast(found_.is_integer() ? DType::I16 : DType::F32,
                editor_.at(taps, with_field(place, mod(input, fields()))));
  }

  Scalar unscaled(const Scalar& sum) const {
    int bits = lost_bits(transforms_);
    auto odd = static_cast<uint32_t>(transforms_.factor * transforms_.factor) >> bits;
    // Each of Newton's steps doubles the bits of the inverse that are right.
    uint32_t inverse = 1;
    while (odd * inverse != 1) inverse *= 2 - odd * inverse;
    Scalar shifted = odd == 1 ? sum : sum * integer(DType::I32, static_cast<int32_t>(inverse));
    return binary(ScalarOp::ShiftRight, shifted, integer(DType::I32, bits));
  }

  Editor& editor_;
  const Target& target_;
  Node& node_;
  const Convolution& found_;
  int64_t size_;
  int64_t points_;
  bool is_stored_;
  std::vector<Node>& before_;
  toom_cook::Transforms transforms_;
  Index batch_;
  Index rows_;  ///< Of tiles.
  Index columns_;
};

}  // namespace

void winograd(Graph& graph, const OptimizeOptions& options) {
  if (!options.winograd) return;
  Editor editor(graph);
  std::map<ValueId, Choice> chosen = choose_sizes(editor, options);
  editor.expand_kernels([&](Node& node, std::vector<Node>& before) {
    auto choice = chosen.find(node.results[0]);
    if (choice == chosen.end() || choice->second.size == 1) return;
    Convolution found = *find_convolution(editor, node, options);
    WinogradWriter(editor, options.target, node, found, choice->second, before).run();
  });
  editor.finish();
}

}  // namespace insitu::passes
