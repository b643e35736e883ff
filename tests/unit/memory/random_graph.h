#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "graph/interpreter.h"

namespace insitu::testing {

/// The same numbers for a seed on every platform.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  /// Both ends are included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  size_t below(size_t count) { return engine_() % count; }
  bool percent(int chance) { return between(0, 99) < chance; }
  template <typename T>
  T among(const std::vector<T>& items) {
    return items[below(items.size())];
  }

 private:
  std::mt19937_64 engine_;
};

struct Sample {
  Graph graph;
  std::vector<Tensor> inputs;
};

/// A program that is dense in views, updates, concats, local stages, branches, loops, donation and
/// carried state, at fixed or symbolic sizes. It computes in integers, so results are exact.
Sample random_sample(uint64_t seed);

/// Inputs of both signs. A symbolic dimension is small, and now and then 0 or 1.
std::vector<Tensor> random_inputs(const Graph& graph, Random& random);

}  // namespace insitu::testing
