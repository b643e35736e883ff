#include <set>

#include "decoders/model.h"
#include "decoders/safetensors.h"
#include "support/error.h"

// A checkpoint is a folder as transformers saves it. Only its JSON and its safetensors are read.
namespace insitu::decoders {
namespace {

constexpr const char* kWholeWeights = "model.safetensors";
constexpr const char* kShardIndex = "model.safetensors.index.json";

/// The settings of the part that reads and writes text.
Json text_settings(const Json& config) {
  if (Config(config).at("model_type") != "gemma3") return config;
  Json text = Config(config).object("text_config");
  text["model_type"] = "gemma3_text";
  for (const char* key : {"bos_token_id", "eos_token_id"}) {
    if (Config(config).has(key)) text[key] = config.at(key);
  }
  return text;
}

std::set<std::string> shard_names(const File& file) {
  const Json index = read_object(file);
  std::set<std::string> names;
  for (const auto& [tensor, shard] : Config(index).object("weight_map").items()) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : "";
    if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      fail_at({.file = file.name}, ErrorCode::InvalidFile,
              "the shard of the tensor '{:.200}' is not a file in the checkpoint's folder", tensor);
    }
    names.insert(name);
  }
  return names;
}

std::vector<File> weight_files(const FindFile& find) {
  if (const std::optional<File> whole = find(kWholeWeights)) return {*whole};
  const std::optional<File> index = find(kShardIndex);
  if (!index) {
    fail(ErrorCode::NoSuchFile,
         "the folder has neither {} nor {}; a pickle such as pytorch_model.bin is never read, so "
         "save the model as safetensors, and give an ONNX model by its own file",
         kWholeWeights, kShardIndex);
  }
  std::vector<File> files;
  for (const std::string& name : shard_names(*index)) {
    const std::optional<File> shard = find(name);
    if (!shard) fail_at({.file = index->name}, ErrorCode::NoSuchFile, "'{:.200}' is missing", name);
    files.push_back(*shard);
  }
  return files;
}

/// The name that a tensor has in a model of text alone, or nothing if such a model has no use for
/// it.
std::optional<std::string> name_in_decoder(const std::string& name) {
  for (const std::string_view part : {"vision_tower.", "multi_modal_projector.", ".rotary_emb."}) {
    if (name.find(part) != std::string::npos) return std::nullopt;
  }
  constexpr std::string_view kInner = "language_model.";
  const size_t at = name.find(kInner);
  return at == std::string::npos ? name : std::string(name).erase(at, kInner.size());
}

}  // namespace

Model read_checkpoint(const File& config_file, const FindFile& find) {
  const Json whole = read_object(config_file);
  const Json config = text_settings(whole);
  const Architecture& architecture =
      find_architecture(&Architecture::model_type, Config(config).text("model_type"));
  if (Config(whole).has("quantization_config")) {
    fail(ErrorCode::Unsupported,
         "the setting quantization_config is not supported; give the model's unquantised "
         "checkpoint or a GGUF file of it, or export the model to ONNX");
  }
  Model model{.settings = settings_of(architecture, config),
              .generation = with_defaults(architecture, config)};
  if (const std::optional<File> generation = find("generation_config.json"))
    model.generation.update(read_object(*generation));
  StoredTensors stored;
  for (const File& file : weight_files(find)) add_tensors(stored, read_safetensors(file));
  for (const auto& [name, tensor] : stored) {
    const std::optional<std::string> own = name_in_decoder(name);
    if (own && !model.tensors.emplace(*own, tensor).second) tensor.fail("is stored twice");
  }
  return model;
}

}  // namespace insitu::decoders
