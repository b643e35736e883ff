#pragma once

#include <functional>
#include <vector>

#include "kernel/scalar.h"

/// The matrices of Winograd's method for three taps, and their products as expressions.
namespace insitu::toom_cook {

using Matrix = std::vector<std::vector<double>>;

/// For a run of outputs: factor * y = output ((weights g) * (input d)).
struct Transforms {
  Matrix input;
  Matrix weights;
  Matrix output;
  double factor = 1;
};

/// For 2 or 4 outputs.
Transforms real_transforms(int64_t size);
/// The same, where the weights are transformed at each call. Their matrix then takes the fewest
/// operations, and its scales move to that of the output.
Transforms unscaled_real_transforms(int64_t size);
/// The same in whole numbers. Applied along two dimensions, they take bytes to int16.
Transforms integer_transforms(int64_t size);

/// Element `row` of matrix * x. Each row has its own formula, so a leaf writes that axis out.
Scalar transform_line(const Matrix& matrix, const Index& row,
                      const std::function<Scalar(int64_t)>& x);
/// Element (row, column) of matrix * x * transpose(matrix), for one of these matrices.
Scalar transform_tile(const Matrix& matrix, const Index& row, const Index& column,
                      const std::function<Scalar(int64_t, int64_t)>& x);

}  // namespace insitu::toom_cook
