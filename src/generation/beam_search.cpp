#include "generation/beam_search.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"

namespace insitu::generation {

BeamSearch::BeamSearch(const Settings& settings, Text prompt)
    : vocabulary_(settings.vocabulary),
      rules_(settings.rules),
      beams_(settings.beams),
      open_{{std::move(prompt)}} {}

std::vector<BeamSearch::Candidate> BeamSearch::best_candidates(std::span<float> logits) const {
  const size_t wanted = beams_.count * (1 + rules_.stop.size());
  std::vector<Candidate> best;
  for (int64_t parent = 0; parent < std::ssize(open_); ++parent) {
    const std::span scores = logits.subspan(parent * vocabulary_, vocabulary_);
    require_usable(scores);
    const auto total = static_cast<float>(log_sum_exp(scores));
    for (float& score : scores) score -= total;
    apply_rules(rules_, open_[parent].text, scores);
    for (Token token = 0; token < vocabulary_; ++token) {
      const double score = open_[parent].score + scores[token];
      if (!std::isfinite(score) || (best.size() == wanted && score <= best.back().score)) continue;
      best.insert(std::ranges::upper_bound(best, score, std::greater(), &Candidate::score),
                  {{parent, token}, score});
      if (best.size() > wanted) best.pop_back();
    }
  }
  return best;
}

std::vector<BeamSearch::Move> BeamSearch::advance(std::span<float> logits) {
  ensure(std::ssize(logits) == std::ssize(open_) * vocabulary_, "each open beam has its logits");
  const std::vector<Candidate> candidates = best_candidates(logits);
  std::vector<Beam> next;
  std::vector<Move> moves;
  for (int64_t rank = 0; rank < std::ssize(candidates); ++rank) {
    const auto& [move, score] = candidates[rank];
    Beam beam{open_[move.parent].text, score};
    const int64_t new_count = beam.text.new_count() + 1;
    const bool stops = std::ranges::count(rules_.stop, move.token) > 0;
    if (!stops) beam.text.tokens.push_back(move.token);
    if (stops || beam.text.length() >= beam.text.limit) {
      // The candidates past these only stand in for those that stop.
      if (rank < beams_.count) finish(std::move(beam), new_count);
    } else if (std::ssize(next) < beams_.count) {
      next.push_back(std::move(beam));
      moves.push_back(move);
    }
  }
  open_ = std::move(next);
  return can_improve() ? moves : std::vector<Move>();
}

void BeamSearch::finish(Beam beam, int64_t new_count) {
  beam.score /= std::pow(static_cast<double>(new_count), beams_.length_penalty);
  const auto place = std::ranges::upper_bound(finished_, beam.score, std::greater(), &Beam::score);
  finished_.insert(place, std::move(beam));
  if (std::ssize(finished_) > beams_.count) finished_.pop_back();
}

bool BeamSearch::can_improve() const {
  if (open_.empty()) return false;
  if (std::ssize(finished_) < beams_.count) return true;
  if (beams_.ending == Beams::Ending::AtOnce) return false;
  const auto& [text, score] = open_.front();
  const bool gains_by_length =
      beams_.ending == Beams::Ending::WhenHopeless && beams_.length_penalty > 0;
  const int64_t length = gains_by_length ? text.limit - text.prompt_length : text.new_count();
  return score / std::pow(static_cast<double>(length), beams_.length_penalty) >
         finished_.back().score;
}

Tokens BeamSearch::best() const {
  if (finished_.empty()) fail("the settings leave no token to choose");
  const Text& text = finished_.front().text;
  return {text.tokens.begin() + text.prompt_length, text.tokens.end()};
}

}  // namespace insitu::generation
