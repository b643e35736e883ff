#include <algorithm>
#include <cmath>
#include <map>

#include "kernel/interpreter.h"
#include "schedule/products.h"
#include "support/arithmetic.h"
#include "transform/expressions.h"
#include "transform/passes.h"

namespace insitu::passes {
namespace {

constexpr int64_t kTaps = 3;
constexpr double kMostWeightGrowth = 0.5;
/// Any model's weights may grow by this much, which is nothing beside its process.
constexpr double kFreeWeightGrowth = 2 << 20;
/// The transforms add up multiples of many elements. They work on data that is smaller by this
/// factor, exactly, so that they overflow nowhere that the direct sum would not.
constexpr double kHeadroom = 4096;

using Matrix = std::vector<std::vector<double>>;

/// Toom-Cook's matrices for `size` outputs of three taps: y = output ((weights g) * (input d)).
struct Transforms {
  Matrix input;
  Matrix weights;
  Matrix output;
};

Transforms make_transforms(int64_t size) {
  // Points in opposite pairs share work, and these near 1 lose the fewest bits. The last point,
  // which is not listed, is infinity.
  std::vector<double> points =
      size == 2 ? std::vector<double>{0, 1, -1} : std::vector<double>{0, 0.75, -0.75, 1.5, -1.5};
  size_t count = points.size() + 1;
  Transforms made{Matrix(count), Matrix(count), Matrix(size, std::vector<double>(count))};
  for (size_t i = 0; i < count; ++i) {
    std::vector<double> polynomial = {1};  // With a root at each other finite point.
    double scale = 1;
    for (size_t j = 0; j < points.size(); ++j) {
      if (j == i) continue;
      polynomial.insert(polynomial.begin(), 0);
      for (size_t k = 0; k + 1 < polynomial.size(); ++k)
        polynomial[k] -= points[j] * polynomial[k + 1];
      if (i < points.size()) scale *= points[i] - points[j];
    }
    polynomial.resize(count);
    made.input[i] = polynomial;
    if (i == points.size()) {
      made.weights[i] = {0, 0, 1};
      made.output.back()[i] = 1;
      continue;
    }
    made.weights[i] = {1 / scale, points[i] / scale, points[i] * points[i] / scale};
    for (int64_t k = 0; k < size; ++k) made.output[k][i] = std::pow(points[i], k);
  }
  return made;
}

using Terms = std::vector<std::pair<double, Scalar>>;

Scalar weighted_sum(Terms terms) {
  std::erase_if(terms, [](const auto& term) { return term.first == 0; });
  std::stable_partition(terms.begin(), terms.end(),
                        [](const auto& term) { return term.first == 1; });
  Scalar sum;
  for (const auto& [weight, term] : terms) {
    Scalar scaled = weight == 1 ? term : term * number(DType::F32, weight);
    if (sum && weight == -1) {
      sum = sum - term;
    } else {
      sum = sum ? sum + scaled : scaled;
    }
  }
  return sum;
}

/// matrix * x, written so that the rows or columns of opposite points share their partial sums.
std::vector<Scalar> multiply(const Matrix& matrix, const std::vector<Scalar>& x) {
  std::vector<Scalar> products;
  size_t last = x.size() - 1;
  for (size_t row = 0; row < matrix.size(); ++row) {
    const std::vector<double>& weights = matrix[row];
    Terms terms;
    if (matrix.size() < x.size()) {
      terms = {{weights[0], x[0]}, {weights[last], x[last]}};
      for (size_t k = 1; k < last; k += 2)
        terms.emplace_back(weights[k], row % 2 == 0 ? x[k] + x[k + 1] : x[k] - x[k + 1]);
    } else if (row == 0 || row == last) {
      for (size_t k = 0; k <= last; ++k) terms.emplace_back(weights[k], x[k]);
    } else {
      double point = weights[last - 2];
      Terms even;
      Terms odd;
      for (size_t k = 0; k <= last; ++k)
        (k % 2 == 0 ? even : odd).emplace_back(weights[k] / (k % 2 == 0 ? 1 : point), x[k]);
      terms = {{1, weighted_sum(even)}, {point, weighted_sum(odd)}};
    }
    products.push_back(weighted_sum(terms));
  }
  return products;
}

Scalar pick(const Index& axis, const std::vector<Scalar>& choices) {
  Scalar chosen = choices.back();
  for (size_t i = choices.size() - 1; i-- > 0;) {
    chosen =
        select(equal(index_value(axis), index_value(static_cast<int64_t>(i))), choices[i], chosen);
  }
  return chosen;
}

/// Element (row, column) of matrix * x * transpose(matrix).
Scalar transform_tile(const Matrix& matrix, const Index& row, const Index& column,
                      const std::function<Scalar(int64_t, int64_t)>& x) {
  std::vector<Scalar> half;
  for (int64_t j = 0; j < std::ssize(matrix[0]); ++j) {
    std::vector<Scalar> line;
    for (int64_t i = 0; i < std::ssize(matrix[0]); ++i) line.push_back(x(i, j));
    half.push_back(pick(row, multiply(matrix, line)));
  }
  return pick(column, multiply(matrix, half));
}

/// sum(data[n, h + r, w + s, c] * weights[...]) over r, s and c, for each n, h, w and o.
struct Convolution {
  Contraction contraction;
  Index batch, row, column, output;
  int64_t inputs = 0;
  int64_t outputs = 0;
};

std::optional<Convolution> find_convolution(const Editor& editor, const Node& node, DType weights) {
  const Piece* piece = plain_piece(node);
  auto found = piece != nullptr ? find_contraction(editor, *piece) : std::nullopt;
  if (!found || found->sum->indices.size() != 3 || found->data->indices.size() != 4 ||
      found->data.dtype() != DType::F32 || found->shared.dtype() != weights ||
      found->sum.dtype() != DType::F32 || !editor.is_constant(value_read(found->shared))) {
    return std::nullopt;
  }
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

/// A tile size for one convolution, with the multiply-adds that it saves and the bytes that it
/// adds.
struct Choice {
  int64_t size = 1;
  double saved = 0;
  double bytes = 0;
};

Choice weigh(const Editor& editor, const Convolution& found, int64_t size) {
  auto height = editor.typical(found.row.extent());
  auto width = editor.typical(found.column.extent());
  auto pairs = static_cast<double>(found.inputs * found.outputs);
  auto points = static_cast<double>((size + 2) * (size + 2));
  auto tiles = static_cast<double>(ceil_divide(height, size) * ceil_divide(width, size));
  using machine::kTransformCost, machine::kWeightFetchCost;
  double direct =
      pairs * kTaps * kTaps * std::max(static_cast<double>(height * width), kWeightFetchCost);
  double tiled = machine::kTransformedProductFactor * points *
                 (pairs * std::max(tiles, kWeightFetchCost) +
                  tiles * kTransformCost * static_cast<double>(found.inputs + found.outputs));
  // Direct products of bfloat16 take half the time. The transformed ones need float32's digits.
  auto width_of_weight = static_cast<double>(size_of(found.contraction.shared.dtype()));
  return {size, machine::kDirectProductFactor * direct * width_of_weight / 4 - tiled,
          pairs * (4 * points - width_of_weight * kTaps * kTaps)};
}

/// Spends the budget of bytes a step at a time, on whatever saves the most for each byte.
std::map<ValueId, Choice> choose_sizes(Editor& editor, DType weights) {
  double budget = 0;
  for (const Value& value : editor.graph().values) {
    if (value.constant)
      budget += kMostWeightGrowth * static_cast<double>(value.constant->byte_count());
  }
  // Panels are padded too. Narrow weights gain less for their bytes.
  budget = weights == DType::F32 ? std::max(budget * 0.95, kFreeWeightGrowth) : budget / 2;
  std::vector<std::pair<ValueId, Choice>> options;
  for_each_node(editor.graph().body, [&](const Node& node) {
    if (auto found = find_convolution(editor, node, weights)) {
      for (int64_t size : {2, 4})
        options.emplace_back(node.results[0], weigh(editor, *found, size));
    }
  });
  std::map<ValueId, Choice> chosen;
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
Tensor transform_weights(Editor& editor, const Convolution& found, const Matrix& matrix) {
  Indices axes = found.contraction.sum->indices;
  axes.push_back(found.output);
  const Scalar& load = found.contraction.shared;
  Kernel gather{.operands = {editor.type(value_read(load))},
                .result = {DType::F32, extents_of(axes)},
                .pieces = {{axes, axes, cast(DType::F32, with_source(load, Source::operand(0)))}}};
  Tensor taps = interpret(gather, {*editor.graph().values[value_read(load)].constant});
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
            matrix[b][0] * half[0] + matrix[b][1] * half[1] + matrix[b][2] * half[2]);
      }
    }
  }
  return transformed;
}

void rewrite_convolution(Editor& editor, Node& node, const Convolution& found, int64_t size,
                         std::vector<Node>& before) {
  Transforms transforms = make_transforms(size);
  auto add = [&](const char* suffix, const Indices& shape,
                 const std::function<Scalar(const Indices&)>& body) {
    Indices axes = make_axes(shape);
    Indices indices = axes;
    if (shape[0] == 1) indices[0] = 0;
    before.push_back(editor.make_node(node, suffix, axes, body(indices)));
    // Only a whole tile at once shares its partial sums, so none of these may be inlined.
    before.back().purpose = Node::Purpose::Stage;
    return before.back().results[0];
  };
  Index batch = found.batch == 0 ? 1 : found.batch.extent();
  Index rows = ceil_div(found.row.extent(), size);
  Index columns = ceil_div(found.column.extent(), size);
  int64_t points = size + 2;
  ValueId data = value_read(found.contraction.data);
  if (rows * size != found.row.extent() || columns * size != found.column.extent()) {
    data = add("padded", {batch, rows * size + 2, columns * size + 2, found.inputs},
               [&](const Indices& i) {
                 return guard(in_range(i[1], 0, found.row.extent() + 2) &
                                  in_range(i[2], 0, found.column.extent() + 2),
                              editor.at(data, i), number(DType::F32, 0));
               });
  }
  ValueId spread =
      add("spread", {batch, rows, columns, points, points, found.inputs}, [&](const Indices& i) {
        return transform_tile(transforms.input, i[3], i[4], [&](int64_t r, int64_t s) {
          return editor.at(data, {i[0], i[1] * size + r, i[2] * size + s, i[5]}) *
                 number(DType::F32, 1 / kHeadroom);
        });
      });
  ValueId weights =
      editor.add_value(editor.graph().values[value_read(found.contraction.shared)].name + ".spread",
                       {DType::F32, {points, points, found.inputs, found.outputs}},
                       transform_weights(editor, found, transforms.weights));
  ValueId products =
      add("products", {batch, rows, columns, points, points, found.outputs}, [&](const Indices& i) {
        return reduce(ScalarOp::Add, {found.inputs}, [&](const Indices& c) {
          return editor.at(spread, {i[0], i[1], i[2], i[3], i[4], c[0]}) *
                 editor.at(weights, {i[3], i[4], c[0], i[5]});
        });
      });
  ValueId tiles =
      add("tiles", {batch, rows, size, columns, size, found.outputs}, [&](const Indices& i) {
        return transform_tile(transforms.output, i[2], i[4], [&](int64_t a, int64_t b) {
          return editor.at(products, {i[0], i[1], i[3], a, b, i[5]});
        });
      });

  Scalar sum =
      editor.at(tiles, {found.batch, floor_div(found.row, size), mod(found.row, size),
                        floor_div(found.column, size), mod(found.column, size), found.output});
  Scalar& body = node.kernel()->pieces[0].body;
  body = replace_node(body, found.contraction.sum, sum * number(DType::F32, kHeadroom));
  editor.update_operands(node);
}

}  // namespace

void winograd(Graph& graph, const OptimizeOptions& options) {
  if (!options.winograd) return;
  Editor editor(graph);
  // Where bfloat16 is no faster, asking for it is asking for small weights.
  DType weights = machine::has_fast_bfloat16(options.target) ? options.precision : DType::F32;
  std::map<ValueId, Choice> chosen = choose_sizes(editor, weights);
  editor.expand_kernels([&](Node& node, std::vector<Node>& before) {
    auto choice = chosen.find(node.results[0]);
    if (choice == chosen.end() || choice->second.size == 1) return;
    rewrite_convolution(editor, node, *find_convolution(editor, node, weights), choice->second.size,
                        before);
  });
  editor.finish();
}

}  // namespace insitu::passes
