#pragma once

#include <vector>

#include "decoders/config.h"

namespace insitu::decoders {

/// How queries and keys are turned by their positions. Pair i turns by position * frequencies[i].
struct Rotary {
  std::vector<float> frequencies;
  /// A text of more than `switch_length` tokens takes these for all its positions, if there are
  /// any.
  std::vector<float> long_frequencies;
  int64_t switch_length = 0;
  double gain = 1;  ///< The factor on each cosine and sine.
};

/// `parameters` is transformers' `rope_parameters`, with its `rope_type` and `rope_theta`. `depth`
/// is how much of a head is rotated, and `positions` is the model's longest text.
Rotary rotary_of(const Config& parameters, int64_t depth, int64_t positions);

}  // namespace insitu::decoders
