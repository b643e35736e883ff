#include "driver/source.h"

#include "decoders/import.h"
#include "relax/import.h"
#include "support/interruption.h"
#include "tape/import.h"

namespace insitu {
namespace {

constexpr int kMostReadings = 64;

decoders::Files decoder_files(const ModelSource& source) {
  const auto find = [&source](const std::string& key) -> std::optional<decoders::File> {
    const auto found = source.external.find(key);
    if (found == source.external.end()) return std::nullopt;
    return decoders::File::holding(found->second);
  };
  return {source.format == ModelSource::Format::Gguf, source.name,
          decoders::File::holding(source.bytes), find};
}

Graph run_reader(const ModelSource& source, const ImportOptions& options) {
  if (is_decoder(source.format)) return decoders::import_decoder(decoder_files(source), options);
  if (source.format == ModelSource::Format::Relax) {
    return import_relax(source.bytes.view, source.name, options, source.constants);
  }
  if (source.format == ModelSource::Format::Tape)
    return import_tape(source.bytes.view, source.constants, options);
  ensure(source.format == ModelSource::Format::Onnx, "an artifact has no reader");
  return import_onnx(source.bytes, source.external, source.name, options, source.feed);
}

}  // namespace

// A wrong guess shows as a fault further on, where a tensor has a rank that does not suit its
// reader. So the guesses are searched, the last first, for those with which the whole model reads.
Graph import_source(const ModelSource& source, const ImportOptions& options) {
  std::exception_ptr first_failure;
  std::vector<Guess> path;
  std::vector<bool> reversed;
  for (int attempt = 0; attempt < kMostReadings; ++attempt) {
    ImportOptions chosen = options;
    for (const Guess& guess : path) chosen.assumed[guess.condition] = guess.taken ? 1 : 0;
    chosen.guesses = &path;
    try {
      return run_reader(source, chosen);
    } catch (const Error&) {
      if (!first_failure) first_failure = std::current_exception();
    }
    reversed.resize(path.size());
    while (!reversed.empty() && reversed.back()) reversed.pop_back();
    if (reversed.empty()) break;
    path.resize(reversed.size());
    path.back().taken = !path.back().taken;
    reversed.back() = true;
    allow_interruption();
  }
  std::rethrow_exception(first_failure);
}

}  // namespace insitu
