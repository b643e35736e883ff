#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include "generation/engine.h"
#include "generation/switches.h"
#include "python/bindings.h"

namespace insitu::python {
namespace {

using generation::Choice;
using generation::Decoder;
using generation::Engine;
using generation::Export;
using generation::Stream;
using generation::Tokens;

std::optional<PinnedSource> source_or_none(nb::handle source) {
  return source.is_none() ? std::nullopt : std::optional(nb::cast<PinnedSource>(source));
}

/// The three sources and the settings, as `construct_engine` takes them.
nb::tuple export_fields(const Export& files) {
  return nb::make_tuple(files.step, files.first, files.encoder, files.config);
}

/// `code` has an artifact or None for each of Decoder::Programs, and `own` is the generator's
/// `_Options`.
void construct_engine(Engine* self, const nb::tuple& fields, const nb::list& code, nb::handle own,
                      nb::handle cache_folder, bool mmap) {
  const Export files{nb::cast<PinnedSource>(fields[0]), source_or_none(fields[1]),
                     source_or_none(fields[2]), from_str(fields[3])};
  const nb::object compile = own.attr("compile");
  const generation::DecoderOptions options{
      .compile = options_from(compile),
      .cache = {from_str(cache_folder), mmap},
      .max_length = nb::cast<std::optional<int64_t>>(own.attr("max_length")),
      .poison = nb::cast<bool>(compile.attr("poison")),
      .flush_subnormals = nb::cast<bool>(compile.attr("flush_subnormals"))};
  generation::SchedulerOptions scheduling{.speculates = nb::cast<bool>(own.attr("speculate"))};
  if (!own.attr("prefix_bytes").is_none())
    scheduling.prefix_bytes = nb::cast<int64_t>(own.attr("prefix_bytes"));
  const std::string settings = from_str(own.attr("settings"));
  Decoder::Programs programs;
  for (size_t i = 0; i < code.size(); ++i) {
    if (const auto artifact = source_or_none(code[i])) programs.at(i) = artifact->parts().variants;
  }
  without_gil([&] {
    new (self) Engine(std::make_shared<Decoder>(files, options, std::move(programs)), settings,
                      scheduling);
  });
}

nb::list code_of(const Engine& engine) {
  nb::list code;
  for (const Session* session : engine.decoder().sessions()) {
    code.append(
        session == nullptr || !session->is_compiled()
            ? nb::none()
            : artifact_bytes(session->source().interface(), session->variants()->programs()));
  }
  return code;
}

std::vector<std::unique_ptr<Stream>> start_streams(
    const Engine& engine, std::vector<Tokens> prompts, std::string settings,
    std::optional<int64_t> most, nb::handle encoder_inputs, std::optional<int64_t> logprobs,
    bool is_masked) {
  generation::Request request{std::move(settings), most, {}, logprobs, is_masked};
  if (!encoder_inputs.is_none()) {
    generation::Tensors& tensors = request.encoder_inputs.emplace();
    for (const auto [name, array] : nb::cast<nb::dict>(encoder_inputs))
      tensors[from_str(name)] = tensor_from(array);
  }
  return without_gil([&] { return engine.start(std::move(prompts), request); });
}

nb::object next_token(Stream& stream, const nb::bytes& allowed) {
  const std::span flags(reinterpret_cast<const uint8_t*>(allowed.c_str()), allowed.size());
  const std::optional<Choice> choice = without_gil([&] { return stream.next(flags); });
  if (!choice) return nb::none();
  return nb::make_tuple(choice->token, choice->logprob, choice->likeliest);
}

nb::dict statistics_of(const Engine& engine) {
  const auto [steps, read, drafted, accepted, texts, prefix_bytes] = engine.statistics();
  nb::dict counts;
  counts["steps"] = steps;
  counts["read_tokens"] = read;
  counts["drafted_tokens"] = drafted;
  counts["accepted_tokens"] = accepted;
  counts["texts"] = texts;
  counts["prefix_bytes"] = prefix_bytes;
  return counts;
}

}  // namespace

void bind_generation(nb::module_& module) {
  using nb::arg;
  nb::class_<Stream>(module, "Stream")
      .def("next", next_token)
      .def("read_whole", &Stream::read_whole)
      .def("close", &Stream::close)
      .def_prop_ro("prompt", &Stream::prompt)
      .def_prop_ro("finish", [](const Stream& stream) { return static_cast<int>(stream.finish()); })
      .def_prop_ro("reused_tokens", &Stream::reused_tokens);
  nb::class_<Engine>(module, "Engine")
      .def("__init__", construct_engine)
      .def_prop_ro("export",
                   [](const Engine& engine) { return export_fields(engine.decoder().files()); })
      .def_prop_ro("code", code_of)
      .def_prop_ro("vocabulary", [](const Engine& engine) { return engine.decoder().vocabulary(); })
      .def_prop_ro("max_length", [](const Engine& engine) { return engine.decoder().max_length(); })
      .def_prop_ro("stop_tokens", &Engine::stop_tokens)
      .def_prop_ro("statistics", statistics_of)
      .def("start", start_streams, arg(), arg(), arg().none(), arg().none(), arg().none(), arg());
  module.def("read_export", [](nb::handle python_path) {
    const std::string path = from_str(python_path);
    return export_fields(without_gil([&] { return generation::read_export(path); }));
  });
  module.def("decoder_switches", generation::switches_of);
  module.def("setting_names", generation::setting_names);
}

}  // namespace insitu::python
