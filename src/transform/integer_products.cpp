#include <algorithm>
#include <limits>
#include <map>

#include "kernel/interpreter.h"
#include "support/checksum.h"
#include "support/interruption.h"
#include "support/residency.h"
#include "target/instructions.h"
#include "transform/derived_values.h"
#include "transform/expressions.h"
#include "transform/format_branches.h"
#include "transform/integer_weights.h"
#include "transform/passes.h"
#include "transform/weight_products.h"

namespace insitu::passes {
namespace {

/// A float of this size has no fraction, so its lowest bits hold what is added to it, rounded.
constexpr double kFloatWithoutFraction = 3 << 22;
/// A row's range spans this many steps, which leaves one for moving zero onto a code.
constexpr double kByteSteps = 254;

Scalar float32_of(double value) { return number(DType::F32, value); }

/// Rewrites products as sums of integers.
class IntegerWriter {
 public:
  IntegerWriter(Editor& editor, const Target& target)
      : editor_(editor), derived_(editor), has_unsigned_data_(machine::mixes_signs(target)) {}

  void narrow(Node& node, std::vector<Node>& before, ProductFormat format) {
    const WeightProduct product = *find_weight_product(editor_, node);
    derived_.start(node, before);
    const Row row = format == ProductFormat::Int16 ? in_shorts(product) : in_bytes(product);
    const Columns columns = columns_of(product, format);
    const auto placed = [&](const Scalar& x) {
      return substitute(x, product.rows, product.row_indices);
    };
    const Indices& steps = product.sum->indices;
    const Scalar weight = editor_.at(columns.codes, concatenated(product.columns, steps));
    const Scalar term = cast(DType::I32, placed(row.code)) * cast(DType::I32, weight);
    Scalar sum = cast(DType::F32, reduce_over(ScalarOp::Add, steps, term));
    if (row.zero) sum = sum - placed(row.zero) * editor_.at(columns.totals, product.columns);
    sum = sum * editor_.at(columns.steps, product.columns) * placed(row.step);
    Scalar& body = node.kernel()->pieces[0].body;
    body = replace_node(body, product.sum, sum);
    editor_.update_operands(node);
    // Weights go as soon as they are replaced, so that two copies of all of them never coexist.
    std::optional<Tensor>& source = editor_.graph().values[product.source].constant;
    evict_file_pages(source->owner);
    if (editor_.users(product.source) == 0) source.reset();
  }

 private:
  /// The data is step * (code - zero). Shorts have no zero.
  struct Row {
    Scalar code;
    Scalar step;
    Scalar zero;
  };
  /// The constants of an IntegerWeights.
  struct Columns {
    ValueId codes;
    ValueId steps;
    ValueId totals;
  };

  /// The step has a finite reciprocal. It is NaN for a row that holds a NaN or an infinity, and so
  /// then is each of the row's results.
  Scalar stored_step(const WeightProduct& product, const Scalar& step) {
    const Scalar normal = max(step, float32_of(std::numeric_limits<float>::min()));
    return derived_.load(product.rows, normal * float32_of(0) + normal, "step");
  }

  /// `offset` is whole. The codes fit `dtype` by the choice of the step, so none needs clamping.
  Scalar stored_codes(const WeightProduct& product, DType dtype, const Scalar& step,
                      const Scalar& offset) {
    const Scalar rounded = product.data * (float32_of(1) / step) + offset;
    // Windows overlap, so all of them together would be many times the size of the data.
    return derived_.load(concatenated(product.rows, product.sum->indices),
                         cast(dtype, bitcast(DType::I32, rounded)), "codes",
                         product.has_windows ? Node::Purpose::Stage : Node::Purpose::None);
  }

  Row in_shorts(const WeightProduct& product) {
    // No square of a float32 overflows a float64, or underflows it.
    const Scalar wide = cast(DType::F64, product.data);
    const Scalar norm =
        unary(ScalarOp::Sqrt, reduce_over(ScalarOp::Add, product.sum->indices, wide * wide));
    const Scalar step =
        stored_step(product, cast(DType::F32, norm * number(DType::F64, 1 / kInt16DataNorm)));
    return {stored_codes(product, DType::I16, step, float32_of(kFloatWithoutFraction)), step};
  }

  Row in_bytes(const WeightProduct& product) {
    const Indices& steps = product.sum->indices;
    const Scalar none = float32_of(0);
    const Scalar low = derived_.load(
        product.rows, min(reduce_over(ScalarOp::Min, steps, product.data), none), "lowest");
    const Scalar high = max(reduce_over(ScalarOp::Max, steps, product.data), none);
    const Scalar share = float32_of(1 / kByteSteps);
    const Scalar step = stored_step(product, high * share - low * share);
    const Scalar lowest_code = float32_of(has_unsigned_data_ ? 0 : INT8_MIN);
    const Scalar zero =
        derived_.load(product.rows, unary(ScalarOp::Ceil, -low / step) + lowest_code, "zero");
    return {stored_codes(product, has_unsigned_data_ ? DType::U8 : DType::I8, step,
                         zero + float32_of(kFloatWithoutFraction)),
            step, zero};
  }

  Columns columns_of(const WeightProduct& product, ProductFormat format) {
    const Indices axes = concatenated(product.columns, product.sum->indices);
    const Scalar element = rewrite(product.weights, [](const Scalar& node) {
      return node->is_load() ? with_source(node, Source::operand(0)) : node;
    });
    const Kernel gather{.operands = {editor_.type(product.source)},
                        .result = {DType::F32, extents_of(axes)},
                        .pieces = {{axes, axes, element}}};
    const auto [entry, is_new] =
        columns_.try_emplace({product.source, format, product.columns.size(), identity_of(gather)});
    if (!is_new) return entry->second;
    const Value source = editor_.graph().values[product.source];
    const IntegerWeights rounded =
        round_to_integers(interpret(gather, {*source.constant}), product.columns.size(), format);
    const auto add = [&](std::string_view suffix, const Tensor& tensor) {
      return editor_.add_value(fmt::format("{}.{}", source.name, suffix),
                               {tensor.dtype, {tensor.shape.begin(), tensor.shape.end()}}, tensor);
    };
    return entry->second = {add(name_of_format(format), rounded.codes), add("steps", rounded.steps),
                            add("totals", rounded.totals)};
  }

  Editor& editor_;
  DerivedValues derived_;
  bool has_unsigned_data_;
  std::map<std::tuple<ValueId, ProductFormat, size_t, Identity>, Columns> columns_;
};

/// The kernels that multiply by one tensor of weights.
struct WeightUsers {
  FormatTrial::Product product;
  ValueIds results;
};

std::vector<WeightUsers> list_weight_users(Graph& graph) {
  Editor editor(graph);
  std::vector<WeightUsers> all;
  std::map<ValueId, size_t> positions;
  for_each_node(graph.body, [&](const Node& node) {
    const std::optional<WeightProduct> found = find_weight_product(editor, node);
    if (!found) return;
    const auto [position, is_new] = positions.try_emplace(found->source, all.size());
    if (is_new) {
      const Tensor& weights = *graph.values[found->source].constant;
      const Place& place = node.place;
      all.emplace_back().product.choice = {
          checksum_of({reinterpret_cast<const char*>(weights.data),
                       static_cast<size_t>(weights.byte_count())}),
          place.line > 0 ? fmt::format("{}:{}", node.label, place.line) : place.node};
      evict_file_pages(weights.owner);
    }
    const Index rows = product(extents_of(found->rows));
    WeightUsers& users = all[position->second];
    users.product.uses.push_back({rows, editor.typical(rows), found->depth, found->columns_for_row,
                                  found->column_count, found->is_dense_3x3});
    users.results.push_back(node.results[0]);
  });
  editor.finish();
  return all;
}

std::map<ValueId, ProductFormat> formats_for_trial(Graph& graph, FormatTrial& trial) {
  std::map<ValueId, int64_t> positions;
  for (const auto& [product, results] : list_weight_users(graph)) {
    const int64_t position =
        std::ranges::find(trial.products, product.choice.key,
                          [](const FormatTrial::Product& known) { return known.choice.key; }) -
        trial.products.begin();
    if (position == FormatTrial::kMostProducts) continue;
    if (position == std::ssize(trial.products)) trial.products.push_back(product);
    for (const ValueId result : results) positions[result] = position;
  }
  return branch_on_formats(graph, positions);
}

/// Leaves in `choices` just the graph's own products, each with the format that it takes.
std::map<ValueId, ProductFormat> formats_as_chosen(Graph& graph, ProductFormat usual,
                                                   FormatChoices& choices) {
  std::map<ValueId, ProductFormat> formats;
  const std::vector<FormatChoice> chosen = std::exchange(choices.products, {});
  for (const auto& [product, results] : list_weight_users(graph)) {
    FormatChoice& choice = choices.products.emplace_back(product.choice);
    const auto found = std::ranges::find(chosen, choice.key, &FormatChoice::key);
    choice.format = found == chosen.end() ? usual : found->format;
    choice.error_share = found == chosen.end() ? 0 : found->error_share;
    if (choice.format == ProductFormat::Float32) continue;
    for (const ValueId result : results) formats[result] = choice.format;
  }
  return formats;
}

}  // namespace

void integer_products(Graph& graph, const OptimizeOptions& options) {
  if (options.trial == nullptr && options.formats == nullptr) return;
  const std::map<ValueId, ProductFormat> formats =
      options.trial != nullptr ? formats_for_trial(graph, *options.trial)
                               : formats_as_chosen(graph, options.usual_format, *options.formats);
  Editor editor(graph);
  IntegerWriter writer(editor, options.target);
  editor.expand_kernels([&](Node& node, std::vector<Node>& before) {
    allow_interruption();
    if (const auto format = formats.find(node.results[0]); format != formats.end())
      writer.narrow(node, before, format->second);
  });
  editor.finish();
}

}  // namespace insitu::passes
