#include "decoders/import.h"

#include "decoders/model.h"
#include "decoders/network.h"

namespace insitu::decoders {
namespace {

Model read_model(const Files& files) {
  File first = files.first;
  first.name = files.is_gguf ? files.name : path_of(false, files.name, "config.json");
  const FindFile find = [&](const std::string& key) {
    std::optional<File> file = files.find(key);
    if (file) file->name = path_of(files.is_gguf, files.name, key);
    return file;
  };
  return files.is_gguf ? read_gguf(first, find) : read_checkpoint(first, find);
}

/// Gives the model's name to each error that names no file.
template <typename Function>
auto with_model(const Files& files, Function function) {
  try {
    return function(read_model(files));
  } catch (const Error& error) {
    if (!error.place().file.empty()) throw;
    throw error.at({.file = files.name, .node = error.place().node});
  }
}

}  // namespace

std::string path_of(bool is_gguf, const std::string& name, const std::string& key) {
  if (is_gguf) return name.substr(0, name.size() - std::min(name.size(), key.size())) + key;
  return name + (name.ends_with('/') ? "" : "/") + key;
}

Declarations declarations_of(const Files& files) {
  return with_model(files, [](const Model& model) {
    Json generation = model.generation;
    generation.update(limits_of(model.settings));
    return Declarations{interface_of(model.settings),
                        generation.dump(-1, ' ', true, Json::error_handler_t::replace)};
  });
}

Graph import_decoder(const Files& files, const ImportOptions& options) {
  return with_model(files, [&](const Model& model) { return build_network(model, options); });
}

}  // namespace insitu::decoders
