#pragma once

#include <cstdint>
#include <vector>

#include "graph/interpreter.h"

namespace insitu::testing {

struct ModularTensor {
  std::vector<int64_t> shape;
  /// Row-major. A finite float is a residue, and an integer or a bool has its own bits.
  std::vector<uint64_t> elements;

  bool operator==(const ModularTensor&) const = default;
};

/// What has no residue: 0 / 0, say. It spreads, so a result that holds it shows little.
constexpr uint64_t kModularNaN = UINT64_MAX;

/// Runs a graph of kernels with its floats taken modulo the prime 2^61 - 1.
///
/// A finite float is an integer times a power of two, so it has a residue, and sums, products and
/// quotients of residues never round. Every other function of floats is a hash of its arguments,
/// and `min` and `max` follow an arbitrary order. So two graphs give equal results if algebra alone
/// turns one into the other, and otherwise almost surely do not. Constants that a pass computes
/// must be exact as floats.
std::vector<ModularTensor> interpret_modulo_prime(const Graph& graph,
                                                  const std::vector<Tensor>& inputs);

}  // namespace insitu::testing
