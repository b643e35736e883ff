#include "cli/narrowing.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/inputs.h"
#include "narrow/budget.h"
#include "narrow/compare.h"

namespace insitu::cli {
namespace {

narrow::Sample read_sample(const std::string& path, const PinnedSource& source) {
  narrow::Sample sample{path, parse_npz(InputFile(path).read().view, path)};
  if (source.format() != ModelSource::Format::Onnx) return sample;
  try {
    const std::vector<Program::Port> inputs = declared_signature(source.interface()).inputs;
    keep_only_inputs(sample.inputs, inputs);
    convert_inputs(sample.inputs, inputs);
  } catch (const Error& error) {
    throw narrow::fault_of_sample(sample, error);
  }
  return sample;
}

/// JSON has no infinity, so such an error is null.
std::string comparison_as_json(const narrow::Comparison& comparison) {
  using Object = nlohmann::ordered_json;
  Object object = {{"outputs", Object::object()}, {"growth", Object::array()}};
  for (const auto& [name, error] : comparison.outputs) object["outputs"][name] = error;
  for (const auto& [value, nodes, before, error] : comparison.growth) {
    object["growth"].push_back(
        {{"value", value}, {"nodes", nodes}, {"error_before", before}, {"error", error}});
  }
  return object.dump(2, ' ', true, nlohmann::json::error_handler_t::replace);
}

}  // namespace

void settle_formats(const PinnedSource& source, Request& request, const CacheSettings& cache) {
  if (request.max_error.has_value() == request.sample_files.empty())
    throw UsageError("--max-error and --samples go together: --max-error E --samples FILE.npz ...");
  if (!request.max_error || source.format() == ModelSource::Format::Artifact) return;
  std::vector<narrow::Sample> samples;
  for (const std::string& path : request.sample_files) samples.push_back(read_sample(path, source));
  request.options.formats = narrow::choose_formats(source, request.options, *request.max_error,
                                                   std::move(samples), cache);
}

void compare_command(const PinnedSource& source, const Request& request, const CacheSettings& cache,
                     Progress& progress) {
  NamedTensors given = read_input_files(request);
  Session model(source, request.options, cache);
  progress.finish();
  const narrow::Sample sample{.inputs = complete_inputs(std::move(given), model, request)};
  const narrow::Comparison comparison =
      narrow::compare(model, request.options, sample, request.flush_subnormals, cache);
  progress.finish();
  print(request.json ? comparison_as_json(comparison) : narrow::spell_comparison(comparison));
}

}  // namespace insitu::cli
