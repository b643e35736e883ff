#pragma once

#include <random>

#include "generation/scores.h"

namespace insitu::generation {

/// A new token. Its log-probabilities are the model's own, before any setting has changed them.
struct Choice {
  Token token = 0;
  float logprob = 0;
  std::vector<std::pair<Token, float>> likeliest;
};

/// Writes one text a token at a time, taking the likeliest token or drawing one.
class Sampler {
 public:
  /// The numbers that it draws follow from the settings' seed and from `row`. With
  /// `logprobs`, each choice has its own log-probability and those of so many of the likeliest.
  Sampler(const Settings& settings, Text prompt, uint32_t row, std::optional<int64_t> logprobs);

  /// Appends the token that follows and gives it, or gives none for a stop token. It overwrites
  /// the logits. `allowed` is empty, or has a flag for each token.
  std::optional<Choice> choose(std::span<float> logits, std::span<const uint8_t> allowed);

 private:
  Token draw(std::span<const float> scores, float peak);

  Rules rules_;
  Sampling sampling_;
  Text text_;
  std::optional<int64_t> logprobs_;
  std::mt19937_64 random_;
};

}  // namespace insitu::generation
