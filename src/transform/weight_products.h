#pragma once

#include <optional>

#include "transform/editor.h"

namespace insitu {

/// A float32 sum of products of data and constant weights, seen as rows times columns. A row of a
/// convolution is one window of its data.
struct WeightProduct {
  Scalar sum;
  Scalar data;     ///< A float32 element, over `rows` and the sum's axes.
  Scalar weights;  ///< A float32 element, over `columns` and the sum's axes.
  ValueId source;  ///< The constant that `weights` reads.
  Indices rows;
  /// Each of `rows` in terms of the kernel's axes. They differ only for a convolution's group.
  Indices row_indices;
  Indices columns;
  int64_t depth = 0;
  int64_t column_count = 0;
  int64_t columns_for_row = 0;  ///< How many of them read each row.
  bool has_windows = false;
  bool is_dense_3x3 = false;  ///< It has the taps and the strides that Winograd's form needs.
};

/// The deepest sum that integers can take without overflow.
constexpr int64_t kDeepestIntegerProduct = 1 << 16;

/// The node's product, if it is one that integers can compute. Its weights are all finite.
std::optional<WeightProduct> find_weight_product(Editor& editor, const Node& node);

}  // namespace insitu
