#pragma once

#include "generation/scores.h"

namespace insitu::generation {

/// Looks for the likeliest text after a prompt, by keeping several beginnings of it open.
class BeamSearch {
 public:
  /// An open beam: the beam of the step before that it continues, and its next token.
  struct Move {
    int64_t parent;
    Token token;
  };

  BeamSearch(const Settings& settings, Text prompt);

  /// Takes a row of logits for each open beam, of which there is one at first, and overwrites
  /// them. Gives the beams that are open afterwards, and none once the search has ended.
  std::vector<Move> advance(std::span<float> logits);
  /// The new tokens of the best finished text, without its stop token.
  Tokens best() const;

 private:
  struct Beam {
    Text text;
    double score = 0;  ///< Its log-likelihood, which for a finished text is weighed by its length.
  };
  struct Candidate {
    Move move;
    double score;
  };

  /// The best continuations of the open beams, in order, with enough that do not stop.
  std::vector<Candidate> best_candidates(std::span<float> logits) const;
  void finish(Beam beam, int64_t new_count);
  bool can_improve() const;

  int64_t vocabulary_;
  Rules rules_;
  Beams beams_;
  std::vector<Beam> open_;      ///< The best is first.
  std::vector<Beam> finished_;  ///< The best is first.
};

}  // namespace insitu::generation
