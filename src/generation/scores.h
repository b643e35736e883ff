#pragma once

#include <span>

#include "generation/settings.h"

namespace insitu::generation {

/// A text as far as it has been written.
struct Text {
  Tokens tokens;
  int64_t prompt_length = 0;
  int64_t limit = 0;  ///< The most tokens that it may have, with its prompt.

  int64_t length() const { return std::ssize(tokens); }
  int64_t new_count() const { return length() - prompt_length; }
};

/// Throws an Error unless the logits can be made into shares, as they cannot with a NaN among them.
void require_usable(std::span<const float> logits);

/// The logarithm of the sum of the exponentials.
double log_sum_exp(std::span<const float> scores);

/// Changes the scores of the text's next token. One that may not follow gets minus infinity.
void apply_rules(const Rules& rules, const Text& text, std::span<float> scores);

}  // namespace insitu::generation
