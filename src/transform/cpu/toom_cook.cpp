#include "transform/cpu/toom_cook.h"

#include <algorithm>
#include <cmath>

namespace insitu::toom_cook {
namespace {

/// Points in opposite pairs share work. The last point, which is not listed, is infinity.
Transforms at_points(int64_t size, double near, double far, double factor) {
  std::vector<double> points = {0, near, -near, far, -far};
  points.resize(size + 1);
  size_t count = points.size() + 1;
  Transforms made{Matrix(count), Matrix(count), Matrix(size, std::vector<double>(count)), factor};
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
      made.weights[i] = {0, 0, factor};
      made.output.back()[i] = 1;
      continue;
    }
    made.weights[i] = {factor / scale, factor * points[i] / scale,
                       factor * points[i] * points[i] / scale};
    for (int64_t k = 0; k < size; ++k) made.output[k][i] = std::pow(points[i], k);
  }
  return made;
}

/// Points near 1 lose the fewest bits.
Transforms at_real_points(int64_t size, double factor) {
  return at_points(size, size == 2 ? 1 : 0.75, 1.5, factor);
}

using Terms = std::vector<std::pair<double, Scalar>>;

Scalar weighted_sum(Terms terms) {
  std::erase_if(terms, [](const auto& term) { return term.first == 0; });
  std::stable_partition(terms.begin(), terms.end(),
                        [](const auto& term) { return term.first == 1; });
  Scalar sum;
  for (const auto& [weight, term] : terms) {
    Scalar scaled = weight == 1 ? term : term * number(term.dtype(), weight);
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
    } else if (matrix.size() > x.size() && weights[1] != 0) {
      double point = weights[1] / weights[0];
      Scalar even = weighted_sum({{1, x[0]}, {point * point, x[2]}});
      terms = {{weights[0], weighted_sum({{1, even}, {point, x[1]}})}};
    } else if (matrix.size() > x.size() || row == 0 || row == last) {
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

}  // namespace

Transforms real_transforms(int64_t size) { return at_real_points(size, 1); }

Transforms unscaled_real_transforms(int64_t size) {
  // With this factor, float32 holds each scale exactly.
  Transforms made = at_real_points(size, size == 2 ? 1 : 243.0 / 128);
  for (size_t i = 0; i < made.weights.size(); ++i) {
    const double scale = i + 1 < made.weights.size() ? made.weights[i][0] : made.weights[i][2];
    for (double& each : made.weights[i]) each /= scale;
    for (std::vector<double>& row : made.output) row[i] *= scale;
  }
  return made;
}

Transforms integer_transforms(int64_t size) {
  if (size == 2) return at_points(size, 1, 2, 2);
  Transforms made = at_points(size, 1, 2, 24);
  // A weight times 24 * 24 would not fit, so the output takes a part of the factor.
  made.weights.back().back() /= 8;
  made.output.back().back() *= 8;
  return made;
}

Scalar transform_line(const Matrix& matrix, const Index& row,
                      const std::function<Scalar(int64_t)>& x) {
  std::vector<Scalar> line;
  for (int64_t i = 0; i < std::ssize(matrix[0]); ++i) line.push_back(x(i));
  return pick(row, multiply(matrix, line));
}

Scalar transform_tile(const Matrix& matrix, const Index& row, const Index& column,
                      const std::function<Scalar(int64_t, int64_t)>& x) {
  return transform_line(matrix, column, [&](int64_t j) {
    return transform_line(matrix, row, [&](int64_t i) { return x(i, j); });
  });
}

}  // namespace insitu::toom_cook
