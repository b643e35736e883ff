#include "narrow/budget.h"

#include <algorithm>
#include <set>

#include "driver/assemble.h"
#include "driver/pipeline.h"
#include "narrow/trial_model.h"
#include "report/description.h"
#include "session/cache_folder.h"
#include "session/identity.h"

namespace insitu::narrow {
namespace {

/// Each half of the samples needs two, to show how much the error varies.
constexpr size_t kFewestSamples = 4;

void check_budget(const PinnedSource& source, const CompileOptions& options, double max_error) {
  if (source.format() == PinnedSource::Format::Artifact)
    fail("a search for formats compiles the model, so it needs the source, not an artifact");
  if (std::isnan(max_error) || max_error <= 0 || max_error > 1) {
    fail(ErrorCode::InvalidArgument,
         "the largest error is a share above 0 and at most 1, such as 0.01 for 1%, not {}",
         max_error);
  }
  if (options.precision != "float32" || !options.weights.empty()) {
    fail(ErrorCode::InvalidArgument,
         "a largest error leaves the formats to insitu, so give no precision or weights beside it");
  }
}

/// A sample that comes twice could be judged after it was searched on. Returns the digests of those
/// that are left.
std::vector<Digest> drop_repeats(std::vector<Sample>& samples) {
  const size_t given = samples.size();
  std::vector<Digest> digests;
  std::set<Digest> seen;
  std::erase_if(samples, [&](const Sample& sample) {
    const auto [digest, is_new] = seen.insert(sample.digest());
    if (is_new) digests.push_back(*digest);
    return !is_new;
  });
  if (samples.size() < kFewestSamples) {
    fail(ErrorCode::InvalidArgument,
         "a largest error needs at least {} different samples, but has {}{}. Each is the inputs of "
         "one call, like those that the model will get. Half of them are kept to judge the "
         "result, and 16 is a good count",
         kFewestSamples, samples.size(),
         samples.size() < given ? fmt::format(" among the {} given", given) : "");
  }
  return digests;
}

/// Tells of a wrong name, type or shape before the long compile.
void check_samples(const PinnedSource& source, CompileOptions options,
                   std::span<const Sample> samples) {
  options.on_stage = {};
  std::vector<Program::Port> inputs;
  try {
    inputs = signature_of(read_graph(source.read(), options)).inputs;
  } catch (const NeedsInputValues&) {
    return;  // The calls will tell.
  }
  for (const Sample& sample : samples) {
    try {
      if (sample.feed.empty()) in_order(inputs, sample.arguments());
    } catch (const Error& error) {
      throw fault_of_sample(sample, error);
    }
  }
}

FormatChoices search_afresh(const PinnedSource& source, const CompileOptions& options,
                            double max_error, std::span<const Sample> samples) {
  check_samples(source, options, samples);
  TrialModel model(source, options, samples);
  const SearchResult found = search_formats(model.problem(max_error));
  FormatChoices choices{{}, max_error, found.error, found.judged_samples};
  for (size_t i = 0; i < found.mix.size(); ++i) {
    FormatChoice& choice = choices.products.emplace_back(model.products()[i].choice);
    choice.format = found.mix[i];
    choice.error_share = found.error_shares[i];
  }
  return choices;
}

/// The choices of one search in the cache. Its file is their text, and a digest of that and the
/// key.
class CachedChoices {
 public:
  CachedChoices(std::string folder, const Digest& key)
      : folder_(std::move(folder)), key_(key), name_(cache_file_name(key, "formats")) {}

  std::optional<FormatChoices> load() const {
    try {
      require_private_folder(folder_);
      const Bytes file = open_cache_file(folder_ + "/" + name_).read();
      const std::string_view text = file.view.substr(0, file.view.rfind('\n'));
      if (file.view == sealed(text)) return read_formats(text);
      return std::nullopt;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  /// Returns whether it could. The compile that follows warns of a cache that cannot be used.
  bool store(const FormatChoices& choices) const {
    try {
      const std::string contents = sealed(write_formats(choices));
      require_private_folder(folder_);
      require_room(folder_, {{name_, std::ssize(contents)}});
      write_cache_file(folder_ + "/" + name_, contents);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

 private:
  std::string sealed(std::string_view text) const {
    Hasher hasher;
    hasher.add(key_, text);
    return fmt::format("{}\n{}", text, to_hex(hasher.finish()));
  }

  std::string folder_;
  Digest key_;
  std::string name_;
};

}  // namespace

FormatChoices choose_formats(const PinnedSource& source, const CompileOptions& options,
                             double max_error, std::vector<Sample> samples,
                             const CacheSettings& cache) {
  check_budget(source, options, max_error);
  const std::vector<Digest> digests = drop_repeats(samples);
  std::optional<CachedChoices> cached;
  if (!cache.folder.empty()) {
    Hasher hasher;
    hasher.add(variant_identity(model_identity(source, options), options.import, {}), max_error,
               digests);
    cached.emplace(cache.folder, hasher.finish());
  }
  std::optional<FormatChoices> choices = cached ? cached->load() : std::nullopt;
  if (!choices) {
    choices = search_afresh(source, options, max_error, samples);
    if (cached) cached->store(*choices);
  }
  const auto is_narrow = [](const FormatChoice& product) {
    return product.format != ProductFormat::Float32;
  };
  if (options.on_warning && std::ranges::none_of(choices->products, is_narrow)) {
    options.on_warning(fmt::format(
        "no narrower format is both faster and within an error of {:g}, so the model stays float32",
        max_error));
  }
  return std::move(*choices);
}

}  // namespace insitu::narrow
