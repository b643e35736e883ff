#include "generation/drafts.h"

#include <algorithm>

namespace insitu::generation {
namespace {

constexpr int64_t kLongestMatch = 64;
/// What a drafted token is taken to cost, as a share of a step, until it has been measured.
constexpr double kUsualCost = 0.3;
/// A smaller expected gain is within the error of the estimate.
constexpr double kLeastGain = 1.2;
/// The weight of the latest time in each running mean.
constexpr double kLatestWeight = 0.3;
/// How fast a cost that is too high to be measured again is forgotten, for each step.
constexpr double kForgetting = 0.002;

}  // namespace

Tokens Drafter::draft(std::span<const Token> text, int64_t most) {
  const int64_t length = std::ssize(text);
  int64_t match = 0;
  int64_t next = 0;
  for (int64_t end = length - 1; end > 0 && match < kLongestMatch; --end) {
    int64_t equal = 0;
    while (equal < std::min(end, kLongestMatch) &&
           text[end - 1 - equal] == text[length - 1 - equal])
      ++equal;
    if (equal > match) std::tie(match, next) = std::tuple(equal, end);
  }
  int64_t best = 0;
  double best_gain = kLeastGain;
  double likelihood = 1;
  double expected = 1;
  for (int64_t count = 1; count <= most && match > 0; ++count) {
    const auto matched = static_cast<double>(match + count - 1);
    likelihood *= matched / (matched + doubt_);
    expected += likelihood;
    if (const double gain = expected / cost_of(count); gain > best_gain)
      std::tie(best, best_gain) = std::tuple(count, gain);
  }
  // A match that overlaps the end goes on in a cycle.
  Tokens drafted;
  for (int64_t i = 0; i < best; ++i) drafted.push_back(text[next + i % (length - next)]);
  return drafted;
}

double Drafter::cost_of(int64_t drafted) const {
  return 1 + kUsualCost * static_cast<double>(drafted) + extra_costs_[drafted];
}

void Drafter::note_time(int64_t drafted, double seconds) {
  if (drafted == 0) {
    step_seconds_ += (step_seconds_ == 0 ? 1 : kLatestWeight) * (seconds - step_seconds_);
    for (double& extra : extra_costs_) extra *= 1 - kForgetting;
  } else if (step_seconds_ > 0) {
    const double cost = std::clamp(seconds / step_seconds_, 1.0, static_cast<double>(drafted + 1));
    extra_costs_[drafted] += kLatestWeight * (cost - cost_of(drafted));
  }
}

void Drafter::note_outcome(int64_t drafted, int64_t accepted) {
  constexpr double kMostDoubt = 16;
  doubt_ = std::clamp(2 * accepted < drafted ? doubt_ + 1 : doubt_ / 2, kLeastDoubt, kMostDoubt);
}

}  // namespace insitu::generation
