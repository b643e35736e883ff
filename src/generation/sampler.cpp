#include "generation/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "support/error.h"

namespace insitu::generation {
namespace {

/// A token, and its likelihood beside that of the likeliest one.
struct Share {
  Token token;
  double weight;
};
using Shares = std::vector<Share>;

bool is_likelier(const Share& a, const Share& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
}

double total_of(const Shares& shares) {
  double total = 0;
  for (const Share& share : shares) total += share.weight;
  return total;
}

/// The position of the share at which their running sum passes `weight`, or else of the last.
size_t position_past(const Shares& shares, double weight) {
  size_t position = 0;
  for (double sum = shares[0].weight; sum <= weight && position + 1 < shares.size();)
    sum += shares[++position].weight;
  return position;
}

void keep_nucleus(Shares& shares, double top_p) {
  const double total = total_of(shares);
  // Those under this weight add up to less than what is cut, so they need no sorting.
  const double least = std::min(1.0, total * (1 - top_p) / static_cast<double>(shares.size()));
  std::erase_if(shares, [&](const Share& share) { return share.weight < least; });
  std::ranges::sort(shares, is_likelier);
  shares.resize(position_past(shares, std::nextafter(top_p * total, 0.0)) + 1);
}

Choice with_logprobs(Token token, std::span<const float> logits, int64_t count) {
  const double total = log_sum_exp(logits);
  Tokens order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const auto end = order.begin() + std::min(count, std::ssize(order));
  std::partial_sort(order.begin(), end, order.end(), [&](Token a, Token b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  });
  Choice choice{token, static_cast<float>(logits[token] - total)};
  for (const Token each : std::span(order.begin(), end))
    choice.likeliest.emplace_back(each, static_cast<float>(logits[each] - total));
  return choice;
}

}  // namespace

Sampler::Sampler(const Settings& settings, Text prompt, uint32_t row,
                 std::optional<int64_t> logprobs)
    : rules_(settings.rules),
      sampling_(settings.sampling),
      text_(std::move(prompt)),
      logprobs_(logprobs) {
  std::random_device system;
  const uint64_t seed = sampling_.seed ? *sampling_.seed : uint64_t{system()} << 32 | system();
  std::seed_seq words{static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32), row};
  random_.seed(words);
}

std::optional<Choice> Sampler::choose(std::span<float> logits, std::span<const uint8_t> allowed) {
  require_usable(logits);
  const std::vector<float> own =
      logprobs_ ? std::vector(logits.begin(), logits.end()) : std::vector<float>();
  for (size_t token = 0; token < allowed.size(); ++token) {
    if (allowed[token] == 0) logits[token] = -std::numeric_limits<float>::infinity();
  }
  apply_rules(rules_, text_, logits);
  const auto best = std::ranges::max_element(logits);
  if (!std::isfinite(*best) || (!allowed.empty() && allowed[best - logits.begin()] == 0))
    fail("the settings{} leave no token to choose", allowed.empty() ? "" : " and the mask");
  const Token token = sampling_.temperature > 0 ? draw(logits, *best) : best - logits.begin();
  if (std::ranges::count(rules_.stop, token) > 0) return std::nullopt;
  text_.tokens.push_back(token);
  return logprobs_ ? with_logprobs(token, own, *logprobs_) : Choice{token};
}

Token Sampler::draw(std::span<const float> scores, float peak) {
  Shares shares;
  shares.reserve(scores.size());
  for (Token token = 0; token < std::ssize(scores); ++token) {
    const double weight = std::exp((double{scores[token]} - peak) / sampling_.temperature);
    if (weight > 0) shares.push_back({token, weight});
  }
  if (sampling_.top_k > 0 && sampling_.top_k < std::ssize(shares)) {
    std::ranges::partial_sort(shares, shares.begin() + sampling_.top_k, is_likelier);
    shares.resize(sampling_.top_k);
  }
  if (sampling_.top_p < 1) keep_nucleus(shares, sampling_.top_p);
  std::erase_if(shares, [&](const Share& share) { return share.weight < sampling_.min_p; });
  // The standard's distributions differ between libraries, and a seed's text should not.
  const double uniform = std::ldexp(static_cast<double>(random_() >> 11), -53);
  return shares[position_past(shares, uniform * total_of(shares))].token;
}

}  // namespace insitu::generation
