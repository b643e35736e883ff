#include "narrow/budget.h"
#include "narrow/compare.h"
#include "python/bindings.h"
#include "report/description.h"

namespace insitu::python {
namespace {

/// `flattened` is what `Interface.flatten` gives.
narrow::Sample sample_from(nb::handle flattened, std::string name) {
  narrow::Sample sample{.name = std::move(name), .feed = feed_from(flattened[0])};
  const Arguments arguments(nb::cast<nb::dict>(flattened[1]));
  for (const Argument& argument : arguments.span())
    sample.inputs.emplace_back(argument.name, argument.to_tensor());
  return sample;
}

nb::bytes choose_formats_for(const PinnedSource& source, nb::handle python_options,
                             double max_error, const nb::list& given, nb::handle cache_folder) {
  const CompileOptions options = options_from(python_options);
  const CacheSettings cache{from_str(cache_folder)};
  std::vector<narrow::Sample> samples;
  for (const nb::handle each : given)
    samples.push_back(sample_from(each, fmt::format("samples[{}]", samples.size())));
  const std::string text = without_gil([&] {
    return write_formats(
        narrow::choose_formats(source, options, max_error, std::move(samples), cache));
  });
  return nb::bytes(text.data(), text.size());
}

/// The errors by output, the rows of the growth, and the report.
nb::tuple compare_with_plain(Session& model, nb::handle python_options, nb::handle inputs,
                             nb::handle cache_folder) {
  const CompileOptions options = options_from(python_options);
  const bool flush = nb::cast<bool>(python_options.attr("flush_subnormals"));
  const CacheSettings cache{from_str(cache_folder)};
  const narrow::Sample sample = sample_from(inputs, "");
  const narrow::Comparison comparison =
      without_gil([&] { return narrow::compare(model, options, sample, flush, cache); });
  nb::dict errors;
  for (const auto& [name, error] : comparison.outputs) errors[to_str(name)] = error;
  nb::list growth;
  for (const auto& [value, nodes, before, error] : comparison.growth) {
    nb::list names;
    for (const std::string& node : nodes) names.append(to_str(node));
    growth.append(nb::make_tuple(to_str(value), names, before, error));
  }
  return nb::make_tuple(errors, growth, to_str(narrow::spell_comparison(comparison)));
}

}  // namespace

void bind_narrow(nb::module_& module) {
  module.def("choose_formats", choose_formats_for);
  module.def("compare", compare_with_plain);
}

}  // namespace insitu::python
