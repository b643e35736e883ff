#pragma once

#include <random>

#include "generation/scores.h"

namespace insitu::generation {

/// Writes one text a token at a time, taking the likeliest token or drawing one.
class Sampler {
 public:
  /// The numbers that it draws follow from the settings' seed and from `row`.
  Sampler(const Settings& settings, Text prompt, uint32_t row);

  /// Appends the token that follows and gives it, or gives none for a stop token. It overwrites
  /// the logits.
  std::optional<Token> choose(std::span<float> logits);

 private:
  Token draw(std::span<const float> scores, float peak);

  Rules rules_;
  Sampling sampling_;
  Text text_;
  std::mt19937_64 random_;
};

}  // namespace insitu::generation
