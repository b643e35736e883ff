#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "generation/beam_search.h"
#include "generation/sampler.h"
#include "generation/traits.h"
#include "python/bindings.h"

namespace insitu::python {
namespace {

using generation::BeamSearch;
using generation::Sampler;
using generation::Settings;
using generation::Tokens;

generation::Text text_of(const Tokens& prompt, int64_t limit) {
  return {prompt, std::ssize(prompt), limit};
}

std::span<float> floats_of(const Tensor& logits) {
  ensure(logits.dtype == DType::F32 && logits.is_dense(), "logits are row-major float32");
  return {reinterpret_cast<float*>(logits.data), static_cast<size_t>(logits.element_count())};
}

nb::list advance_beams(BeamSearch& search, nb::handle logits) {
  nb::list moves;
  for (const auto& [parent, token] : search.advance(floats_of(tensor_from(logits))))
    moves.append(nb::make_tuple(parent, token));
  return moves;
}

nb::tuple decoder_traits(const PinnedSource& source) {
  const auto [switches, mixes_rows] = without_gil([&] { return generation::traits_of(source); });
  return nb::make_tuple(std::vector(switches.begin(), switches.end()), mixes_rows);
}

}  // namespace

void bind_generation(nb::module_& module) {
  nb::class_<Settings>(module, "Settings")
      .def(nb::init<int64_t, std::string_view, std::string_view>())
      .def_prop_ro("beams", [](const Settings& settings) { return settings.beams.count; })
      .def_ro("max_new_tokens", &Settings::max_new_tokens)
      .def_ro("max_length", &Settings::max_length);
  nb::class_<Sampler>(module, "Sampler")
      .def("__init__",
           [](Sampler* self, const Settings& settings, const Tokens& prompt, int64_t limit,
              uint32_t row) { new (self) Sampler(settings, text_of(prompt, limit), row); })
      .def("choose", [](Sampler& sampler, nb::handle logits) {
        return sampler.choose(floats_of(tensor_from(logits)));
      });
  nb::class_<BeamSearch>(module, "BeamSearch")
      .def("__init__",
           [](BeamSearch* self, const Settings& settings, const Tokens& prompt, int64_t limit) {
             new (self) BeamSearch(settings, text_of(prompt, limit));
           })
      .def("advance", advance_beams)
      .def("best", &BeamSearch::best);
  module.def("decoder_traits", decoder_traits);
  module.def("opening_of", generation::opening_of);
  module.def("setting_names", generation::setting_names);
}

}  // namespace insitu::python
