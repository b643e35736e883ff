#include "generation/scores.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "support/error.h"

namespace insitu::generation {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

void ban(std::span<float> scores, const Tokens& tokens) {
  for (const Token token : tokens) scores[token] = kNever;
}

/// Bans the tokens from `first` up to `end`, as far as there are any.
void ban_range(std::span<float> scores, Token first, Token end) {
  end = std::min<Token>(end, std::ssize(scores));
  if (first < end) std::ranges::fill(scores.subspan(first, end - first), kNever);
}

void force(std::span<float> scores, const Tokens& tokens) {
  if (tokens.empty()) return;
  std::ranges::fill(scores, kNever);
  for (const Token token : tokens) scores[token] = 0;
}

/// Bans the run's last token, if the text ends in all the others.
void ban_completion(std::span<float> scores, std::span<const Token> text,
                    std::span<const Token> run) {
  const size_t lead = run.size() - 1;
  if (lead <= text.size() && std::ranges::equal(text.last(lead), run.first(lead)))
    scores[run.back()] = kNever;
}

void penalize_repeats(std::span<float> scores, const Tokens& text, float penalty) {
  for (const Token token : std::set(text.begin(), text.end()))
    scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
}

/// Whisper's rules: words stand between a time for their start and one for their end, and time
/// never runs backwards.
void keep_times_in_order(std::span<float> scores, const Text& text, Token first_time,
                         const Rules& rules) {
  const auto is_time = [&](Token token) { return token >= first_time; };
  const std::span written = std::span(text.tokens).subspan(text.prompt_length);
  const Token end = std::ssize(scores);
  if (written.empty()) {
    ban_range(scores, 0, first_time);
    if (rules.latest_first_time)
      ban_range(scores, first_time + std::min(*rules.latest_first_time, end) + 1, end);
  } else if (const auto latest = std::find_if(written.rbegin(), written.rend(), is_time);
             latest != written.rend()) {
    const bool is_last = latest == written.rbegin();
    const bool closes_words = is_last && written.size() > 1 && !is_time(written.rbegin()[1]);
    // Only the stop token and other special ones come after the words in the vocabulary.
    if (closes_words) ban_range(scores, 0, rules.stop[0]);
    // The next words may start when the last ones ended, but they must take some time.
    ban_range(scores, first_time, closes_words ? *latest : is_last ? end : *latest + 1);
  }
  // Each time has a small share, so they compete with the words all together.
  if (first_time < end &&
      log_sum_exp(scores.subspan(first_time)) > std::ranges::max(scores.first(first_time)))
    ban_range(scores, 0, first_time);
}

}  // namespace

void require_usable(std::span<const float> logits) {
  const auto is_unusable = [](float logit) { return !(logit < -kNever); };
  // Counting has no early exit, so it runs in vectors.
  if (std::ranges::count_if(logits, is_unusable) > 0) {
    fail("the model gives a logit of {}", *std::ranges::find_if(logits, is_unusable));
  }
}

double log_sum_exp(std::span<const float> scores) {
  const float peak = std::ranges::max(scores);
  if (peak == kNever) return kNever;
  double sum = 0;
  for (const float score : scores) sum += std::exp(score - peak);
  return peak + std::log(sum);
}

void apply_rules(const Rules& rules, const Text& text, std::span<float> scores) {
  const std::span tokens(text.tokens);
  if (rules.repetition_penalty != 1)
    penalize_repeats(scores, text.tokens, static_cast<float>(rules.repetition_penalty));
  if (rules.presence_penalty != 0 || rules.frequency_penalty != 0) {
    std::map<Token, int> counts;
    for (const Token token : tokens.subspan(text.prompt_length)) ++counts[token];
    for (const auto& [token, count] : counts)
      scores[token] -= static_cast<float>(rules.presence_penalty + rules.frequency_penalty * count);
  }
  for (const auto& [token, bias] : rules.logit_bias) scores[token] += bias;
  if (const int64_t size = rules.no_repeat_ngram_size; size > 0) {
    for (int64_t start = 0; start <= text.length() - size; ++start)
      ban_completion(scores, tokens, tokens.subspan(start, size));
  }
  for (const Tokens& word : rules.bad_words) ban_completion(scores, tokens, word);
  if (text.length() < rules.min_length || text.new_count() < rules.min_new_tokens)
    ban(scores, rules.stop);
  ban(scores, rules.suppress);
  const bool has_forced_first = text.prompt_length == 1 && !rules.forced_first.empty();
  if (text.new_count() == (has_forced_first ? 1 : 0)) ban(scores, rules.suppress_first);
  if (rules.first_time) keep_times_in_order(scores, text, *rules.first_time, rules);
  if (text.length() == 1) force(scores, rules.forced_first);
  if (text.length() + 1 == text.limit) force(scores, rules.forced_last);
}

}  // namespace insitu::generation
