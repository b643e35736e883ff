// The errors of separate products are nearly independent, so their squares add up. The search
// measures each product's square, fills an allowance for their sum as one fills a knapsack, and
// corrects the allowance by the error that the whole mix then has.

#include "narrow/search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

namespace insitu::narrow {
namespace {

/// The shares of the user's error that the search aims at, and that the judging samples may reach.
constexpr double kAimedShare = 0.8;
constexpr double kAcceptedShare = 0.9;
/// Other inputs are expected to stay within this many standard deviations of the samples' mean.
constexpr double kDeviations = 3;
/// A smaller saving of a product's time is within what its forecast may be off by.
constexpr double kLeastSavedShare = 0.05;
/// A format that saves less than this share of all products' time is not worth its error.
constexpr double kLeastShareForFormat = 0.005;

/// The work that measuring the products may take for each format, and that correcting the allowance
/// may. Each is about a quarter of a minute on two cores.
constexpr double kWorkForFormat = 2e12;
constexpr double kWorkForRounds = 2e12;
/// Where a format fits with room to spare, its products' errors only serve the report.
constexpr double kRoomToSpare = 9;
constexpr double kWorkShareWithRoom = 0.25;
constexpr double kFewestProbes = 16;
constexpr double kFewestRounds = 2;
constexpr double kMostRounds = 6;
constexpr int kMostJudgements = 4;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

using Samples = std::vector<size_t>;

/// The errors of a mix on some samples.
struct Verdict {
  double largest = 0;
  double bound = 0;  ///< What the errors on other inputs are expected to stay within.
};

/// No product counts as free, so that a smaller allowance always ends in float32.
double least_square(ProductFormat format) { return format == ProductFormat::Int16 ? 1e-14 : 1e-10; }

class FormatSearch {
 public:
  explicit FormatSearch(const SearchProblem& problem)
      : problem_(problem),
        count_(problem.products.size()),
        aim_(kAimedShare * problem.max_error),
        squares_(count_, std::vector<double>(problem.formats.size(), kUnbounded)) {
    for (size_t sample = 0; sample < problem.sample_work.size(); ++sample)
      (sample % 2 == 0 ? searching_ : judging_).push_back(sample);
    std::ranges::stable_sort(searching_, {}, [&](size_t i) { return problem.sample_work[i]; });
  }

  SearchResult run() {
    for (size_t format = 0; format < problem_.formats.size(); ++format) measure_format(format);
    Mix mix = best_on_searching_samples();
    for (int attempt = 0; attempt < kMostJudgements && mix != all_float(); ++attempt) {
      const Verdict verdict = verdict_on(mix, judging_);
      if (verdict.bound <= kAcceptedShare * problem_.max_error) return result(mix, verdict.largest);
      mix = fill(corrected_allowance(mix, verdict));
    }
    return result(all_float(), 0);
  }

 private:
  /// Products that are measured together, as a range of those that `measure_format` lists.
  struct Group {
    std::span<const size_t> members;
    double square = 0;
  };

  Mix all_float() const { return Mix(count_, ProductFormat::Float32); }

  double work_of(const Samples& samples) const {
    double work = 1;
    for (const size_t sample : samples) work += problem_.sample_work[sample];
    return work;
  }

  /// One of a product's figures for each format, at the one that it has in the mix.
  double figure_at(const std::vector<double>& figures, ProductFormat format) const {
    const size_t position = std::ranges::find(problem_.formats, format) - problem_.formats.begin();
    return position < figures.size() ? figures[position] : 0;
  }

  double square_of(const Mix& mix) const {
    double total = 0;
    for (size_t i = 0; i < count_; ++i) total += figure_at(squares_[i], mix[i]);
    return total;
  }

  Group probe(std::span<const size_t> members, size_t format, const Samples& samples) const {
    Mix mix = all_float();
    for (const size_t product : members) mix[product] = problem_.formats[format];
    double total = 0;
    for (const size_t sample : samples) total += std::pow(problem_.error(mix, sample), 2);
    return {members, total / static_cast<double>(samples.size())};
  }

  /// Those that it makes faster than any more exact format does, with like kinds side by side.
  std::vector<size_t> candidates_for(size_t format) const {
    std::vector<size_t> found;
    double time = 0;
    double saved = 0;
    for (size_t i = 0; i < count_; ++i) {
      const SearchProblem::Product& product = problem_.products[i];
      double without = 0;
      for (size_t other = 0; other < format; ++other)
        without = std::max(without, product.savings[other]);
      const double gain = product.savings[format] - without;
      time += product.float_time;
      if (gain <= kLeastSavedShare * product.float_time) continue;
      found.push_back(i);
      saved += gain;
    }
    if (saved < kLeastShareForFormat * time) return {};
    std::ranges::stable_sort(found, {}, [&](size_t i) { return problem_.products[i].kind; });
    return found;
  }

  /// Measures each product alone if the work allows it. Otherwise it measures groups, and halves
  /// those with the largest errors, which finds the few products that are sensitive.
  void measure_format(size_t format) {
    const std::vector<size_t> candidates = candidates_for(format);
    if (candidates.empty()) return;
    Samples samples = {searching_[0]};
    const bool has_room = probe(candidates, format, samples).square * kRoomToSpare < aim_ * aim_;
    const double effort = has_room ? kWorkShareWithRoom : 1;
    const double work = kWorkForFormat * effort;
    const size_t count = candidates.size();
    const double wanted = work / static_cast<double>(count);
    while (samples.size() < searching_.size() &&
           work_of(samples) + problem_.sample_work[searching_[samples.size()]] <= wanted)
      samples.push_back(searching_[samples.size()]);

    const auto probes =
        static_cast<size_t>(std::max(work / work_of(samples), kFewestProbes * effort));
    const size_t parts = probes >= count ? count : probes / 2;
    std::vector<Group> groups;
    for (size_t part = 0; part < parts; ++part) {
      const size_t first = part * count / parts;
      const size_t end = (part + 1) * count / parts;
      groups.push_back(probe(std::span(candidates).subspan(first, end - first), format, samples));
    }
    for (size_t made = parts; made + 2 <= probes && groups.size() < count; made += 2) {
      Group& worst = *std::ranges::max_element(groups, {}, [](const Group& group) {
        return group.members.size() > 1 ? group.square : -1;
      });
      const std::span<const size_t> members = worst.members;
      worst = probe(members.first(members.size() / 2), format, samples);
      groups.push_back(probe(members.subspan(members.size() / 2), format, samples));
    }
    for (const auto& [members, square] : groups) {
      if (square == 0 && problem_.shows_any_rounding) continue;
      for (const size_t product : members) {
        squares_[product][format] = std::max(square / static_cast<double>(members.size()),
                                             least_square(problem_.formats[format]));
      }
    }
  }

  /// Takes, again and again, the change that saves the most time for the error that it adds.
  Mix fill(double allowance) const {
    Mix mix = all_float();
    while (true) {
      double best_yield = 0;
      double best_square = 0;
      std::pair<size_t, size_t> best;
      for (size_t i = 0; i < count_; ++i) {
        const std::vector<double>& savings = problem_.products[i].savings;
        for (size_t format = 0; format < problem_.formats.size(); ++format) {
          const double square = squares_[i][format] - figure_at(squares_[i], mix[i]);
          const double yield = (savings[format] - figure_at(savings, mix[i])) /
                               std::max(square, least_square(ProductFormat::Int16));
          if (square > allowance || yield <= best_yield) continue;
          best_yield = yield;
          best_square = square;
          best = {i, format};
        }
      }
      if (best_yield == 0) return mix;
      mix[best.first] = problem_.formats[best.second];
      allowance -= best_square;
    }
  }

  Verdict verdict_on(const Mix& mix, const Samples& samples) const {
    std::vector<double> errors;
    for (const size_t sample : samples) {
      errors.push_back(problem_.error(mix, sample));
      if (std::isinf(errors.back())) return {kUnbounded, kUnbounded};
    }
    const auto count = static_cast<double>(errors.size());
    const double mean = std::accumulate(errors.begin(), errors.end(), 0.0) / count;
    double variance = 0;
    for (const double error : errors) variance += std::pow(error - mean, 2) / (count - 1);
    const double largest = std::ranges::max(errors);
    return {largest, std::max(largest, mean + kDeviations * std::sqrt(variance))};
  }

  /// The allowance at which the bound should fall a little short of the aim.
  double corrected_allowance(const Mix& mix, const Verdict& verdict) const {
    constexpr double kShortfall = 0.95;
    constexpr double kLargestCorrection = 1e3;
    const double factor = std::pow(kShortfall * aim_ / verdict.bound, 2);
    return square_of(mix) * std::clamp(factor, 1 / kLargestCorrection, kLargestCorrection);
  }

  /// If no mix that it tries meets the aim, it gives the one that it would have tried next.
  Mix best_on_searching_samples() const {
    const auto rounds = static_cast<int>(
        std::clamp(kWorkForRounds / work_of(searching_), kFewestRounds, kMostRounds));
    std::set<Mix> tried = {all_float()};
    Mix best = all_float();
    double passed = 0;
    double failed = kUnbounded;
    Mix mix = fill(aim_ * aim_ / 2);
    for (int round = 0; round < rounds && tried.insert(mix).second; ++round) {
      const Verdict verdict = verdict_on(mix, searching_);
      if (verdict.bound > aim_) {
        failed = std::min(failed, square_of(mix));
      } else if (square_of(mix) > passed) {
        passed = square_of(mix);
        best = mix;
      }
      double allowance = corrected_allowance(mix, verdict);
      if (passed > 0 && failed < kUnbounded && (allowance <= passed || allowance >= failed))
        allowance = std::sqrt(passed * failed);
      mix = fill(allowance);
    }
    return passed > 0 ? best : mix;
  }

  SearchResult result(const Mix& mix, double error) const {
    SearchResult found{mix, std::vector<double>(count_), error, std::ssize(judging_)};
    const double total = square_of(mix);
    for (size_t i = 0; i < count_ && total > 0; ++i)
      found.error_shares[i] = figure_at(squares_[i], mix[i]) / total;
    return found;
  }

  const SearchProblem& problem_;
  size_t count_;
  double aim_;
  /// For each product and format: the mean square of the error if it alone is in that format.
  std::vector<std::vector<double>> squares_;
  Samples searching_;  ///< The cheapest first.
  Samples judging_;
};

}  // namespace

SearchResult search_formats(const SearchProblem& problem) { return FormatSearch(problem).run(); }

}  // namespace insitu::narrow
