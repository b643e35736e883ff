#include "transform/weight_products.h"

#include <algorithm>
#include <limits>

#include "transform/expressions.h"
#include "transform/fold.h"

namespace insitu {
namespace {

/// With fewer channels, gathering a window into a row costs more than its products do.
constexpr int64_t kFewestWindowChannels = 8;

/// The load as a float32, if that is one of the sum's factors.
Scalar float_factor(const Scalar& sum, const Scalar& load) {
  if (!is_float(load.dtype()) || load.dtype() == DType::F64) return {};
  for (const Scalar& factor : sum->args[0]->args) {
    if ((factor->op == ScalarOp::Cast ? factor->args[0] : factor).get() == load.get())
      return factor;
  }
  return {};
}

bool is_all_finite(const Tensor& weights) {
  const uint64_t exponent = encode_float(std::numeric_limits<double>::infinity(), weights.dtype);
  const auto is_finite = [=](uint64_t bits) { return (bits & exponent) != exponent; };
  return weights.dtype == DType::F32 ? all_elements<uint32_t>(weights, is_finite)
                                     : all_elements<uint16_t>(weights, is_finite);
}

/// Gives the groups of a convolution an axis among the rows. Returns false if the data depends on
/// the column in any other way.
bool separate_groups(WeightProduct& product, const Scalar& data, const Encoding& roles) {
  const Index& column = roles.column;
  product.columns_for_row = column.extent().constant_term();
  if (!uses_axis(data, column)) return true;
  const int64_t size = roles.group;
  if (size < 2 || product.columns_for_row % size != 0) return false;
  const Indices parts = make_axes({product.columns_for_row / size, size});
  product.data = substitute(product.data, {column}, {parts[0] * size + parts[1]});
  std::erase(product.rows, column);
  product.row_indices = concatenated(product.rows, {floor_div(column, size)});
  product.rows.push_back(parts[0]);
  product.columns_for_row = size;
  return !uses_axis(product.data, parts[1]);
}

/// Returns false if the windows have too few channels.
bool study_windows(WeightProduct& product, const Scalar& data) {
  const Indices& steps = product.sum->indices;
  int64_t channels = product.depth;
  int dense_axes = 0;
  for (const Index& index : data->indices) {
    for (const Index& step : steps) {
      if (!index.uses(step) || !is_windowed(load(Source::result(), DType::I32, {index}), steps))
        continue;
      product.has_windows = true;
      channels /= step.extent().constant_term();
      dense_axes += static_cast<int>(step.extent() == 3 && (index - step).is_axis());
    }
  }
  product.is_dense_3x3 = dense_axes == 2 && steps.size() == 3;
  return !product.has_windows || channels >= kFewestWindowChannels;
}

}  // namespace

std::optional<WeightProduct> find_weight_product(Editor& editor, const Node& node) {
  const Piece* piece = plain_piece(node);
  const auto found = piece != nullptr ? find_contraction(editor, *piece) : std::nullopt;
  if (!found || found->blocks || found->sum.dtype() != DType::F32 ||
      !editor.is_constant(value_read(found->shared)))
    return std::nullopt;
  WeightProduct product{.sum = found->sum,
                        .data = float_factor(found->sum, found->data),
                        .weights = float_factor(found->sum, found->shared),
                        .source = value_read(found->shared),
                        .rows = axes_used_by(found->data, piece->axes),
                        .columns = axes_used_by(found->shared, piece->axes)};
  product.row_indices = product.rows;
  Indices sizes;
  for (const Index& index : found->shared->indices) collect_sizes(index, sizes);
  const auto depth = insitu::product(extents_of(found->sum->indices)).as_constant();
  const auto columns = insitu::product(extents_of(product.columns)).as_constant();
  if (!product.data || !product.weights || !sizes.empty() || !depth || !columns)
    return std::nullopt;
  product.depth = *depth;
  product.column_count = *columns;
  const Tensor& weights = *editor.graph().values[product.source].constant;
  const bool suits = *depth > 1 && *depth <= kDeepestIntegerProduct && *columns > 0 &&
                     *columns <= weights.element_count() / *depth &&
                     separate_groups(product, found->data, found->encoding(*piece)) &&
                     study_windows(product, found->data) && is_all_finite(weights);
  return suits ? std::optional(product) : std::nullopt;
}

}  // namespace insitu
