#pragma once

#include <array>
#include <span>

#include "generation/settings.h"

namespace insitu::generation {

constexpr int64_t kMostDraftedTokens = 7;

/// Guesses a text's next tokens where it repeats itself, so that one step can try several.
///
/// Each guess gets the very logits that a step of its own would, so guessing never changes a text,
/// and the choice to guess may go by the clock.
class Drafter {
 public:
  /// What followed the longest earlier match of the text's end: at most `most` tokens, and none
  /// unless they are likely to save more time than they cost.
  Tokens draft(std::span<const Token> text, int64_t most);
  /// Takes note of a step of one text, which tried `drafted` tokens besides its own.
  void note_time(int64_t drafted, double seconds);
  void note_outcome(int64_t drafted, int64_t accepted);

 private:
  static constexpr double kLeastDoubt = 2;

  double cost_of(int64_t drafted) const;

  double step_seconds_ = 0;
  /// For each count of drafts: by how many plain steps a step has cost more than was assumed. The
  /// cost is not linear, since a register tile takes as long for one row as for all of its rows.
  std::array<double, kMostDraftedTokens + 1> extra_costs_{};
  /// A match of m tokens is taken to go on with a likelihood of m / (m + doubt).
  double doubt_ = kLeastDoubt;
};

}  // namespace insitu::generation
