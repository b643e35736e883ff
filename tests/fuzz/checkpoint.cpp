#include <algorithm>
#include <map>

#include "decoders/import.h"
#include "fuzz.h"
#include "lower.h"

using namespace insitu;

/// The input is config.json, generation_config.json and the index of shards, each on a line, and
/// then a safetensors file, which stands for any other name. An empty line is a missing file.
void fuzz(std::string_view bytes) {
  const std::string_view whole = bytes;
  std::map<std::string, std::string> texts;
  for (const char* name :
       {"config.json", "generation_config.json", "model.safetensors.index.json"}) {
    texts[name] = bytes.substr(0, bytes.find('\n'));
    bytes.remove_prefix(std::min(bytes.size(), texts[name].size() + 1));
  }
  if (!texts["model.safetensors.index.json"].empty()) texts["model.safetensors"] = "";
  const auto file_of = [](std::string_view contents) {
    return decoders::File::holding(Bytes::holding(std::string(contents)));
  };
  const auto find = [&](const std::string& name) -> std::optional<decoders::File> {
    if (!texts.contains(name)) return file_of(bytes);
    return texts[name].empty() ? std::nullopt : std::optional(file_of(texts[name]));
  };
  const decoders::Files files{false, "fuzz", file_of(texts["config.json"]), find};
  decoders::declarations_of(files);
  lower_now_and_then(decoders::import_decoder(files, {}), whole);
}
