#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <span>

#include "../memory/harness.h"
#include "graph/builder.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/formulas.h"
#include "ops/linear_algebra.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/pooling.h"

namespace insitu::testing {

inline std::span<float> floats_of(const Tensor& tensor) {
  return {reinterpret_cast<float*>(tensor.data), static_cast<size_t>(tensor.element_count())};
}

/// Whether each element is as near as reordered sums leave it. NaN is near nothing.
inline bool is_close(const Tensor& got, const Tensor& want) {
  float largest = 0;
  for (float element : floats_of(want)) {
    if (std::isfinite(element)) largest = std::max(largest, std::abs(element));
  }
  return got.shape == want.shape &&
         std::ranges::equal(floats_of(got), floats_of(want), [&](float a, float b) {
           return a == b || std::abs(a - b) <= 5e-5 * largest;
         });
}

/// This CPU, with other vector widths, register counts, caches and threads.
inline std::vector<Target> imagined_machines() {
  std::vector<Target> machines;
  for (const auto& [bytes, registers, cache, threads] :
       {std::tuple(32, 16, 32 << 10, 3), {64, 32, 128 << 10, 2}, {16, 32, 64 << 10, 1}}) {
    Target& target = machines.emplace_back(test_target());
    std::tie(target.vector_bytes, target.vector_registers, target.l2_bytes, target.threads) =
        std::tie(bytes, registers, cache, threads);
  }
  return machines;
}

/// Builds graphs with seeded weights.
class Network {
 public:
  Builder builder;

  Tensor noise(std::vector<int64_t> shape, double deviation = 1) {
    Tensor tensor = Tensor::allocate(DType::F32, std::move(shape));
    std::normal_distribution<double> normal(0, deviation);
    for (float& element : floats_of(tensor)) element = static_cast<float>(normal(random_));
    return tensor;
  }

  ValueId weights(const std::vector<int64_t>& shape, int64_t inputs) {
    return builder.constant(noise(shape, 1 / std::sqrt(inputs)));
  }

  static ops::Window window(int64_t stride, int64_t padding) {
    return {.strides = {stride, stride},
            .pad_before = {padding, padding},
            .pad_after = {padding, padding}};
  }

  ValueId convolve(ValueId x, int64_t outputs, int64_t size, int64_t stride = 1,
                   int64_t groups = 1) {
    int64_t inputs = builder.shape(x)[1].constant_term() / groups;
    ValueId filters = weights({outputs, inputs, size, size}, inputs * size * size);
    ValueId sum = ops::convolution(builder, x, filters, {window(stride, size / 2), groups});
    return ops::elementwise(builder, ops::add_bias(builder, sum, weights({outputs}, 4)), ops::relu);
  }

  ValueId add(ValueId a, ValueId b) { return ops::binary(builder, ScalarOp::Add, a, b); }

  Graph finish(const ValueIds& results) {
    std::vector<std::string> names;
    while (names.size() < results.size()) names.push_back(fmt::format("y{}", names.size()));
    return builder.finish(results, names);
  }

 private:
  std::mt19937 random_{7};
};

}  // namespace insitu::testing
