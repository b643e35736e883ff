#include "decoders/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "support/error.h"

namespace insitu::decoders {
namespace {

using Frequencies = std::vector<double>;

constexpr double kTurn = 2 * std::numbers::pi;

std::vector<float> slowed(const Frequencies& frequencies, const std::vector<double>& factors) {
  std::vector<float> result(frequencies.size());
  for (size_t i = 0; i < result.size(); ++i)
    result[i] = static_cast<float>(frequencies[i] / factors[i]);
  return result;
}

/// Keeps the share `kept(i)` of each frequency as it is, and slows the rest by `factor`.
std::vector<float> blended(const Frequencies& frequencies, double factor,
                           const std::function<double(size_t)>& kept) {
  std::vector<float> result(frequencies.size());
  for (size_t i = 0; i < result.size(); ++i) {
    const double share = std::clamp(kept(i), 0.0, 1.0);
    result[i] = static_cast<float>(frequencies[i] * (share + (1 - share) / factor));
  }
  return result;
}

/// Slows the pairs that make few turns within the length that the model was first trained for.
Rotary llama3_rotary(const Config& parameters, const Frequencies& frequencies, double trained) {
  const double low = parameters.positive("low_freq_factor");
  const double high = parameters.positive("high_freq_factor");
  if (high < low) parameters.refuse("high_freq_factor", "at least low_freq_factor");
  return {blended(frequencies, parameters.positive("factor"), [&](size_t i) {
    const double turns = trained * frequencies[i] / kTurn;
    return turns >= high ? 1 : (turns - low) / (high - low);
  })};
}

/// YaRN does likewise, but blends by the pair's number, and sharpens attention to make up for it.
Rotary yarn_rotary(const Config& parameters, const Frequencies& frequencies, double trained,
                   double factor) {
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_with = [&](double turns) {
    return pairs * std::log(trained / (turns * kTurn)) /
           std::log(parameters.positive("rope_theta"));
  };
  double first = pair_with(parameters.positive("beta_fast", 32));
  double last = pair_with(parameters.positive("beta_slow", 1));
  if (parameters.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double width = last == first ? 0.001 : last - first;
  const auto gain_with = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
  };
  const double gain = parameters.has("mscale") && parameters.has("mscale_all_dim")
                          ? gain_with(parameters.positive("mscale")) /
                                gain_with(parameters.positive("mscale_all_dim"))
                          : gain_with(1);
  const auto kept = [&](size_t i) { return 1 - (static_cast<double>(i) - first) / width; };
  return {.frequencies = blended(frequencies, factor, kept),
          .gain = parameters.positive("attention_factor", gain)};
}

Rotary long_rotary(const Config& parameters, const Frequencies& frequencies, double trained,
                   double factor) {
  for (const char* key : {"short_mscale", "long_mscale"}) parameters.require_default(key, {});
  const int64_t pairs = std::ssize(frequencies);
  const double gain = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(trained));
  return {slowed(frequencies, parameters.positives("short_factor", pairs)),
          slowed(frequencies, parameters.positives("long_factor", pairs)),
          static_cast<int64_t>(trained), parameters.positive("attention_factor", gain)};
}

}  // namespace

Rotary rotary_of(const Config& parameters, int64_t depth, int64_t positions) {
  const double base = parameters.positive("rope_theta");
  Frequencies frequencies(depth / 2);
  for (size_t i = 0; i < frequencies.size(); ++i)
    frequencies[i] = std::pow(base, -2 * static_cast<double>(i) / static_cast<double>(depth));
  const std::string type = parameters.text("rope_type");
  if (type == "default" || type == "linear") {
    const double factor = type == "linear" ? parameters.positive("factor") : 1;
    return {slowed(frequencies, std::vector(frequencies.size(), factor))};
  }
  const auto trained =
      static_cast<double>(parameters.count("original_max_position_embeddings", positions, 2));
  if (type == "llama3") return llama3_rotary(parameters, frequencies, trained);
  const double factor = parameters.positive("factor", static_cast<double>(positions) / trained);
  if (type == "yarn") return yarn_rotary(parameters, frequencies, trained, factor);
  if (type == "longrope") return long_rotary(parameters, frequencies, trained, factor);
  refuse_feature(fmt::format("the rope_type '{:.60}'", type));
}

}  // namespace insitu::decoders
