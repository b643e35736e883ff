#include "transform/integer_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <span>

#include "support/parallel.h"

namespace insitu {
namespace {

constexpr size_t kColumnsForThread = 128;

float step_of_column(std::span<const float> column, ProductFormat format) {
  // Finite magnitudes are ordered as their bits are, and a maximum of integers vectorises.
  int32_t bits = 0;
  for (const float weight : column) bits = std::max(bits, std::bit_cast<int32_t>(std::abs(weight)));
  const double largest = std::bit_cast<float>(bits);
  double step = largest / INT8_MAX;
  if (format == ProductFormat::Int16) {
    double squares = 0;
    for (const double weight : column) squares += weight * weight;
    step = std::max(largest / INT16_MAX, std::sqrt(squares) / kInt16WeightNorm);
  }
  return std::max(static_cast<float>(step), std::numeric_limits<float>::min());
}

/// Returns the sum of the codes.
template <typename Code>
int32_t round_column(std::span<const float> column, float step, Code* codes) {
  const float reciprocal = 1 / step;
  int32_t total = 0;
  for (size_t k = 0; k < column.size(); ++k) {
    const float steps = column[k] * reciprocal;
    codes[k] = static_cast<Code>(steps + std::copysign(0.5F, steps));
    total += codes[k];
  }
  return total;
}

}  // namespace

IntegerWeights round_to_integers(const Tensor& weights, size_t column_rank, ProductFormat format) {
  const std::vector<int64_t> columns(weights.shape.begin(), weights.shape.begin() + column_rank);
  const bool is_wide = format == ProductFormat::Int16;
  IntegerWeights rounded{Tensor::allocate(is_wide ? DType::I16 : DType::I8, weights.shape),
                         Tensor::allocate(DType::F32, columns),
                         Tensor::allocate(DType::F32, columns)};
  const size_t count = rounded.steps.element_count();
  const size_t depth = weights.element_count() / count;
  in_parallel(count, kColumnsForThread, [&](size_t j) {
    const std::span column(reinterpret_cast<const float*>(weights.data) + j * depth, depth);
    const float step = step_of_column(column, format);
    std::byte* codes = rounded.codes.data;
    const int32_t total =
        is_wide ? round_column(column, step, reinterpret_cast<int16_t*>(codes) + j * depth)
                : round_column(column, step, reinterpret_cast<int8_t*>(codes) + j * depth);
    reinterpret_cast<float*>(rounded.steps.data)[j] = step;
    reinterpret_cast<float*>(rounded.totals.data)[j] = static_cast<float>(total);
  });
  return rounded;
}

}  // namespace insitu
