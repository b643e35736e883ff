#include <algorithm>
#include <array>
#include <map>

#include "support/arithmetic.h"
#include "target/instructions.h"
#include "transform/cpu/toom_cook.h"
#include "transform/cpu/winograd_choice.h"
#include "transform/cpu/winograd_fallback.h"
#include "transform/derived_values.h"
#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

using toom_cook::Matrix;
using toom_cook::transform_tile;
using winograd_choice::Choice;
using winograd_choice::Convolution;
using winograd_choice::kTaps;
using winograd_choice::Weights;
using winograd_fallback::kWeightScale;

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
        weights_(choice.weights),
        before_(before),
        transforms_(found.is_integer() ? toom_cook::integer_transforms(size_)
                    : is_stored()      ? toom_cook::real_transforms(size_)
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
  bool is_stored() const { return weights_ == Weights::Stored; }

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
        is_stored()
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
    const ValueId products = is_stored() ? stored_products(spread(data), weights)
                             : weights_ == Weights::InScratch
                                 ? panel_products(spread(data), weights)
                                 : register_products(data, weights);
    return add("tiles", shape_of_tiles(), [&](const Indices& i) {
      auto tap = [&](int64_t r, int64_t s, const Index& c) {
        if (!is_stored())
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

  /// Element (a, b) of the transform of a tile's data, where `tile` starts with the tile's place.
  Scalar transformed(ValueId data, const Indices& tile, const Index& a, const Index& b,
                     const Index& input) const {
    return transform_tile(transforms_.input, a, b, [&](int64_t r, int64_t s) {
      Scalar x = editor_.at(data, {tile[0], tile[1] * size_ + r, tile[2] * size_ + s, input});
      return found_.is_integer() ? cast(DType::I16, x) : x;
    });
  }

  ValueId spread(ValueId data) {
    return add("spread", {batch_, rows_, columns_, points_, points_, found_.inputs},
               [&](const Indices& i) { return transformed(data, i, i[3], i[4], i[5]); });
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

  /// The products with weights that exist only in registers. The points of a row share the work of
  /// their transform, and the rows are a loop, which reads its coefficients from a table.
  ValueId register_products(ValueId data, ValueId taps) {
    // A step reads all the points of a row, which would otherwise lie in one set of the cache.
    const int64_t block = found_.inputs % panel_width() == 0 ? panel_width() : found_.inputs;
    const int64_t blocks = found_.inputs / block;
    const ValueId spread = add(
        "spread", {batch_, rows_, columns_, points_, blocks, points_, block},
        [&](const Indices& i) { return transformed(data, i, i[3], i[5], i[4] * block + i[6]); });
    Tensor table = Tensor::allocate(DType::F32, {points_, kTaps});
    auto* entry = reinterpret_cast<float*>(table.data);
    for (const std::vector<double>& row : transforms_.weights) {
      for (double each : row) *entry++ = static_cast<float>(each);
    }
    const ValueId matrix = editor_.add_value("transform", {DType::F32, {points_, kTaps}}, table);
    return add("products", shape_of_products(), [&](const Indices& i) {
      const Scalar sum = reduce(ScalarOp::Add, {blocks, block}, [&](const Indices& c) {
        auto half = [&](int64_t s) {
          auto term = [&](int64_t r) {
            return tap_at(taps, r, s, c[0] * block + c[1], i[5]) * editor_.at(matrix, {i[3], r});
          };
          return term(0) + term(1) + term(2);
        };
        return editor_.at(spread, {i[0], i[1], i[2], i[3], c[0], i[4], c[1]}) *
               toom_cook::transform_line(transforms_.weights, i[4], half);
      });
      return with_encoding(sum, {.column = i[5], .panel = panel_width()});
    });
  }

  /// A panel is transformed for all points at once, so it is as narrow as a register tile allows.
  int64_t panel_width() const {
    const DType dtype = found_.contraction.sum.dtype();
    if (weights_ == Weights::InRegisters) return machine::lanes_for(dtype, target_);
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
    int bits = winograd_choice::lost_bits(transforms_);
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
  Weights weights_;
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
  std::map<ValueId, Choice> chosen = winograd_choice::choose_sizes(editor, options);
  editor.expand_kernels([&](Node& node, std::vector<Node>& before) {
    auto choice = chosen.find(node.results[0]);
    if (choice == chosen.end() || choice->second.size == 1) return;
    Convolution found = *winograd_choice::find_convolution(editor, node);
    WinogradWriter(editor, options.target, node, found, choice->second, before).run();
  });
  editor.finish();
}

}  // namespace insitu::passes
