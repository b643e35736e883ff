#include "generation/export.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "decoders/config.h"
#include "generation/switches.h"

namespace insitu::generation {
namespace {

namespace fs = std::filesystem;
using Config = nlohmann::json;

constexpr const char* kGenaiConfig = "genai_config.json";

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

[[noreturn]] void fail_for_lack(const fs::path& folder, std::string_view what) {
  fail(ErrorCode::NoSuchFile, "{} lacks {}", folder.string(), what);
}

/// Python writes these words where JSON has no number, in settings that generation never reads.
std::string without_nonfinite_numbers(std::string text) {
  bool is_in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') is_in_string = !is_in_string;
    if (text[i] == '\\') ++i;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!is_in_string && i < text.size() && text.compare(i, word.size(), word) == 0)
        text.replace(i, word.size(), "null");
    }
  }
  return text;
}

Config read_config(const fs::path& path) {
  if (!is_file(path)) return Config::object();
  return decoders::parse_object(without_nonfinite_numbers(std::string(InputFile(path).read().view)),
                                path);
}

Config section(const Config& config, const std::string& key) {
  return config.contains(key) && config[key].is_object() ? config[key] : Config::object();
}

Config merged(Config base, const Config& changes) {
  base.update(changes);
  return base;
}

/// optimum's optimiser and quantiser add to a name, and the Hugging Face hub adds a folder.
std::optional<fs::path> find_graph(const fs::path& folder, std::string_view stem) {
  for (const fs::path& place : {folder, folder / "onnx"}) {
    for (const char* suffix : {"", "_optimized", "_quantized"}) {
      if (fs::path path = place / fmt::format("{}{}.onnx", stem, suffix); is_file(path))
        return path;
    }
  }
  return {};
}

Export open_optimum(const fs::path& folder, bool has_encoder) {
  const std::optional<fs::path> encoder = find_graph(folder, "encoder_model");
  if (has_encoder && !encoder) fail_for_lack(folder, "encoder_model.onnx");
  std::optional<fs::path> step = encoder ? std::nullopt : find_graph(folder, "model");
  if (!step) step = find_graph(folder, "decoder_model_merged");
  std::optional<fs::path> first;
  if (!step) {
    first = find_graph(folder, "decoder_model");
    step = find_graph(folder, "decoder_with_past_model");
    if (first && !step)
      fail_for_lack(folder, "decoder_with_past_model.onnx; export with a task '...-with-past'");
    if (step && !first) fail_for_lack(folder, "decoder_model.onnx");
    if (!step) fail_for_lack(folder, encoder ? "decoder_model_merged.onnx" : "model.onnx");
  }
  Export found{PinnedSource::open(*step)};
  if (first) found.first = PinnedSource::open(*first);
  if (encoder) found.encoder = PinnedSource::open(*encoder);
  return found;
}

PinnedSource open_genai_part(const fs::path& folder, const Config& model, const std::string& part) {
  const Config name = section(model, part).value("filename", Config());
  if (!name.is_string()) {
    fail(ErrorCode::InvalidFile, "{} names no file for the model's {}",
         (folder / kGenaiConfig).string(), part);
  }
  const fs::path path = folder / name.get<std::string>();
  if (!is_file(path))
    fail_for_lack(folder, fmt::format("{}, which {} names", name.get<std::string>(), kGenaiConfig));
  return PinnedSource::open(path);
}

/// Whether the folder is a checkpoint, which holds settings and weights but no graph.
bool is_checkpoint(const fs::path& folder) {
  // A repository may have its weights beside an export, which is then in the subfolder.
  for (const char* stem : {"model", "decoder_model", "decoder_model_merged"}) {
    if (find_graph(folder, stem)) return false;
  }
  bool has_weights = false;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".onnx") || name == kGenaiConfig) return false;
    has_weights = has_weights || name.find(".safetensors") != std::string::npos ||
                  (name.starts_with("pytorch_model") && name.ends_with(".bin"));
  }
  return has_weights && is_file(folder / "config.json");
}

/// Gives the files, and puts their settings in `config`.
Export open_files(const fs::path& path, Config& config) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) fail(ErrorCode::NoSuchFile, "{} does not exist", path.string());
  if (path.extension() == ".onnx" && is_file(path))
    fail(ErrorCode::InvalidArgument, "{} is a file; give the folder that holds it", path.string());
  if (is_file(path) || is_checkpoint(path)) {
    Export found{PinnedSource::open(path)};
    config = Config::parse(found.step.generation_settings());
    return found;
  }
  if (!is_file(path / kGenaiConfig) && !is_file(path / "config.json"))
    fail_for_lack(path, fmt::format("{} or config.json", kGenaiConfig));
  config = merged(read_config(path / "config.json"), read_config(path / "generation_config.json"));
  const Config genai = read_config(path / kGenaiConfig);
  if (genai.empty()) return open_optimum(path, config["is_encoder_decoder"] == true);
  const Config model = section(genai, "model");
  const Config decoder = section(model, "decoder");
  config.update(merged(model, section(genai, "search")));
  config["ports"] = merged(section(decoder, "inputs"), section(decoder, "outputs"));
  Export found{open_genai_part(path, model, "decoder")};
  if (model.contains("encoder")) found.encoder = open_genai_part(path, model, "encoder");
  return found;
}

/// A model has no embedding, or no rotary angle, for a position past this.
Config positions_of(const Config& config, bool has_encoder) {
  for (const std::string key : {"context_length", "max_target_positions", "max_position_embeddings",
                                "n_positions", "max_seq_len"}) {
    // T5 states `n_positions`, but its positions are relative.
    if (!config.contains(key) || !config[key].is_number_integer() ||
        (has_encoder && key == "n_positions")) {
      continue;
    }
    return config[key] > 0 ? config[key] : Config();
  }
  return {};
}

std::set<int64_t> switches_in(const Config& config) {
  const Config rope = merged(section(config, "rope_scaling"), section(config, "rope_parameters"));
  const Config length = merged(config, rope).value("original_max_position_embeddings", Config());
  const Config type = rope.value("rope_type", rope.value("type", Config()));
  if ((type != "longrope" && type != "su") || !length.is_number_integer()) return {};
  return {length.get<int64_t>()};
}

}  // namespace

Export read_export(const std::string& path) {
  Config config;
  Export found = open_files(path, config);
  std::set<int64_t> switches = switches_in(config);
  switches.merge(switches_of(found.step));
  config["switches"] = switches;
  config["ports"] = section(config, "ports");
  config["positions"] = positions_of(config, found.encoder.has_value());
  config["is_encoder_decoder"] = found.encoder.has_value();
  found.config = config.dump();
  return found;
}

}  // namespace insitu::generation
