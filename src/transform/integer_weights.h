#pragma once

#include "graph/formats.h"
#include "runtime/tensor.h"

namespace insitu {

/// The norms that a row of int16 data and a column of int16 weights are scaled to. Rounding adds at
/// most 128 to the norm of 2^16 numbers, so they stay below 2^15 and 2^16. By the Cauchy-Schwarz
/// inequality, no sum of their products then reaches 2^31.
constexpr double kInt16DataNorm = 32600;
constexpr double kInt16WeightNorm = 65400;

/// Weights as whole numbers, with a float32 step for each column.
struct IntegerWeights {
  Tensor codes;
  Tensor steps;
  Tensor totals;  ///< The float32 sum of each column's codes.
};

/// `weights` is finite, row-major float32, and its first `column_rank` dimensions count the
/// columns.
IntegerWeights round_to_integers(const Tensor& weights, size_t column_rank, ProductFormat format);

}  // namespace insitu
