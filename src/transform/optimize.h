#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "graph/formats.h"
#include "graph/graph.h"
#include "target/target.h"

namespace insitu {

struct FormatTrial;

struct OptimizeOptions {
  Target target;
  /// The CPU whose panels the weights are packed in, if that is not the target.
  std::optional<Target> weight_layout;
  bool winograd = true;
  /// How many times the usual time a saving of working memory may cost.
  double memory_weight = 1;
  DType precision = DType::F32;  ///< What products of float32 data and weights multiply in.
  int64_t weight_bits = 0;       ///< What the weights of matrices are rounded to, or 0.
  /// The formats of products, or null for float32. `integer_products` completes the list.
  FormatChoices* formats = nullptr;
  ProductFormat usual_format = ProductFormat::Float32;  ///< Of a product that the list lacks.
  FormatTrial* trial = nullptr;                         ///< It takes the place of both.
};

/// A rewrite that keeps the graph pure and its results the same.
struct Pass {
  std::string_view name;
  void (*run)(Graph&, const OptimizeOptions&);
};

}  // namespace insitu
