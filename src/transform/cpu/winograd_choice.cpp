#include "transform/cpu/winograd_choice.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernel/interpreter.h"
#include "support/arithmetic.h"
#include "target/instructions.h"

namespace insitu::winograd_choice {
namespace {

/// A product over fewer tiles than this waits for its loads.
constexpr double kFewestTiles = 4;
/// A call transforms the weights again for about so many tiles, or else holds them whole.
constexpr double kTilesInBand = 64;
/// Transformed panels take up to a few MiB, so a way without them may cost this share more.
constexpr double kPriceOfScratch = 0.25;
constexpr double kMostWeightGrowth = 0.5;
/// Any model's weights may grow by this much, which is nothing beside its process.
constexpr double kFreeWeightGrowth = 2 << 20;

/// Whether it sums bytes, whose transforms fit int16.
bool has_room(const Contraction& found) {
  auto is_byte = [](const Scalar& factor) {
    return factor->op == ScalarOp::Cast && factor->args[0]->op == ScalarOp::Load &&
           size_of(factor->args[0].dtype()) == 1;
  };
  return found.sum.dtype() == DType::I32 && found.shared.dtype() == DType::I8 &&
         std::ranges::all_of(found.sum->args[0]->args, is_byte) &&
         exact_div(found.sum->indices.back().extent(), 2);
}

/// How many times as fast the CPU multiplies the bytes as it does their transforms.
double speed_of_bytes(const Contraction& found, const Target& target) {
  auto speed = [&](const Dot& dot) {
    return dot.depth * dot.rows /
           static_cast<double>(machine::instruction_for(dot, DType::I32, target).slots);
  };
  return speed(machine::integer_dot(ValueRange::of(found.data.dtype()), ValueRange::of(DType::I8),
                                    target, 2)) /
         speed(kDotOfShorts);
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

/// In multiply-adds, for one transformed weight over all tiles.
double cost_of_weight(const Choice& choice, double tiles, const Target& target) {
  const Costs& costs = target.costs;
  if (choice.weights == Weights::Stored) return std::max(tiles, costs.weight_fetch_cost);
  if (choice.weights == Weights::InScratch)
    return std::max(tiles, kFewestTiles) + (1 + tiles / kTilesInBand) * costs.weight_transform_cost;
  // Each register tile mixes all the taps for a row of points, and then takes one step for each.
  const auto points = static_cast<double>(choice.size + 2);
  const auto rows = static_cast<double>(machine::rows_beside_formula(choice.size + 2, target));
  return std::max(tiles + std::ceil(tiles / rows) * (kTaps * kTaps / points + 1),
                  costs.weight_fetch_cost * kTaps * kTaps / (points * points));
}

Choice weigh(const Editor& editor, const Convolution& found, Choice choice, const Target& target) {
  const Costs& costs = target.costs;
  const int64_t size = choice.size;
  auto height = editor.typical(found.row.extent());
  auto width = editor.typical(found.column.extent());
  auto pairs = static_cast<double>(found.inputs * found.outputs);
  auto points = static_cast<double>((size + 2) * (size + 2));
  auto tiles = static_cast<double>(ceil_divide(height, size) * ceil_divide(width, size));
  const double rows = cost_of_weight(choice, tiles, target);
  const double tiled = costs.transformed_product_factor * points *
                       (pairs * rows + tiles * costs.transform_cost *
                                           static_cast<double>(found.inputs + found.outputs));
  auto pixels = static_cast<double>(height * width);
  auto width_of_weight = static_cast<double>(size_of(found.contraction.shared.dtype()));
  pixels = found.is_integer()
               ? pixels / speed_of_bytes(found.contraction, target)
               : std::max(pixels, costs.weight_fetch_cost) * costs.direct_product_factor;
  // Direct products of bfloat16 may take half the time. The transformed ones need float32's digits.
  if (found.contraction.shared.dtype() == DType::BF16 && machine::has_fast_bfloat16(target))
    pixels /= 2;
  const auto lanes = static_cast<double>(target.threads * machine::lanes_for(DType::F32, target));
  // The transforms make at least one more launch.
  const double launch = costs.launch_cycles * costs.vector_ports * lanes;
  choice.cost = tiled + launch;
  choice.saved = pairs * kTaps * kTaps * pixels - choice.cost;
  if (choice.weights == Weights::Stored)
    choice.bytes = pairs * (4 * points - width_of_weight * kTaps * kTaps);
  return choice;
}

}  // namespace

std::optional<Convolution> find_convolution(const Editor& editor, const Node& node) {
  const Piece* piece = plain_piece(node);
  auto found = piece != nullptr ? find_contraction(editor, *piece) : std::nullopt;
  if (!found || found->sum->indices.size() != 3 || found->data->indices.size() != 4 ||
      found->blocks || !editor.is_constant(value_read(found->shared))) {
    return std::nullopt;
  }
  bool is_real = found->data.dtype() == DType::F32 && found->sum.dtype() == DType::F32 &&
                 (found->shared.dtype() == DType::F32 || found->shared.dtype() == DType::BF16);
  if (!is_real && !has_room(*found)) return std::nullopt;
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

Tensor gather_taps(Editor& editor, const Convolution& found, DType dtype) {
  Indices axes = found.contraction.sum->indices;
  axes.push_back(found.output);
  const Scalar& load = found.contraction.shared;
  Kernel gather{.operands = {editor.type(value_read(load))},
                .result = {dtype, extents_of(axes)},
                .pieces = {{axes, axes, cast(dtype, with_source(load, Source::operand(0)))}}};
  return interpret(gather, {*editor.graph().values[value_read(load)].constant});
}

int lost_bits(const toom_cook::Transforms& transforms) {
  return 2 * std::countr_zero(static_cast<uint64_t>(transforms.factor));
}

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
    auto found = find_convolution(editor, node);
    if (!found) return;
    for (int64_t size : {4, 2}) {
      auto with = [&](Weights weights) {
        return weigh(editor, *found, {size, weights}, optimize.target);
      };
      Choice& best = chosen[node.results[0]];
      if (const Choice staged = with(Weights::InScratch);
          staged.saved > best.saved && (!found->is_integer() || stays_exact(editor, *found, size)))
        best = staged;
      // Transformed bytes would take eight times the room.
      if (found->is_integer()) continue;
      options.emplace_back(node.results[0], with(Weights::Stored));
      const Choice fused = with(Weights::InRegisters);
      const double price = best.weights == Weights::InScratch ? kPriceOfScratch * best.cost : 0;
      if (fused.saved > std::max(best.saved - price, 0.0)) best = fused;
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

}  // namespace insitu::winograd_choice
