#pragma once

#include <map>
#include <optional>

#include "schedule/schedule.h"

namespace insitu {

/// A cut of a kernel's sum of products into chunks, and of the reductions that must go with it.
///
/// Stages that only the sum reads are then computed a chunk at a time. For attention, that is all
/// but the softmax's maximum and total, which run along with the sum.
struct Chunking {
  struct Reduction {
    Scalar node;
    size_t axis = 0;  ///< The position among its axes of the one that is cut.
    Scalar power;     ///< If its terms are a softmax's powers or multiples of them: their load.
  };
  /// By what holds it: a stage, or Source::result() for the piece's own.
  std::map<Source, Reduction> reductions;
  Index counter;
  int64_t size = 1;
  Index total;
  /// Of a softmax: the stage of the maximum, and that of exp(x - maximum).
  std::optional<size_t> maximum;
  std::optional<size_t> powers;

  tile::Range range() const { return {counter * size, size}; }
};

/// Nothing unless the kernel is plain, and its sum is long enough to gain by it.
std::optional<Chunking> choose_chunking(const Kernel& kernel, const Target& target,
                                        const Estimator& estimate);

}  // namespace insitu
