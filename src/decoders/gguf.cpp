#include <algorithm>
#include <array>
#include <cstring>

#include "decoders/gguf_file.h"
#include "decoders/model.h"
#include "support/error.h"

// A GGUF file's keys are put into transformers' words, so that both formats share one reading of
// the settings.
namespace insitu::decoders {
namespace {

using Renaming = std::pair<const char*, const char*>;

constexpr std::array kExpertKeys = std::to_array<Renaming>({
    {"expert_count", "num_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
});
constexpr std::array kRequiredCountKeys = std::to_array<Renaming>({
    {"block_count", "num_hidden_layers"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"feed_forward_length", "intermediate_size"},
    {"attention.head_count", "num_attention_heads"},
});
constexpr std::array kSamplingKeys = std::to_array<Renaming>({
    {"temp", "temperature"},
    {"top_k", "top_k"},
    {"top_p", "top_p"},
    {"min_p", "min_p"},
    {"penalty_repeat", "repetition_penalty"},
});

/// A file states one token that ends a text, but a chat's template may end its turns with these.
constexpr std::array kEndsOfTurns =
    std::to_array<std::string_view>({"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>",
                                     "<|endoftext|>", "<|end|>", "<end_of_turn>"});

void add_other_parts(StoredTensors& tensors, const Config& keys, const FindFile& find) {
  const int64_t parts = keys.count("split.count", 1, 0);
  const auto ending = [&](int64_t part) {
    return fmt::format("-{:05}-of-{:05}.gguf", part, parts);
  };
  if (const int64_t own = keys.count("split.no", 0, 0); own != 0) {
    fail(ErrorCode::InvalidFile, "this is part {} of a split model; give the file that ends in {}",
         own + 1, ending(1));
  }
  for (int64_t part = 1; part < parts; ++part) {
    const std::optional<File> file = find(ending(part + 1));
    if (!file) {
      fail(ErrorCode::NoSuchFile,
           "the model is split into {} files, and none beside this one has its name with the "
           "ending {} in place of {}",
           parts, ending(part + 1), ending(1));
    }
    GgufHeader header = read_gguf_header(*file);
    const Config own(header.metadata);
    if (own.at("split.no") != part || own.at("split.count") != parts) {
      fail_at({.file = file->name}, ErrorCode::InvalidFile,
              "by its own header, this is not part {} of {}", part + 1, parts);
    }
    add_tensors(tensors, std::move(header.tensors));
  }
}

/// Takes a vector of factors for the rotary frequencies out of the tensors.
Json take_factors(StoredTensors& tensors, const std::string& name) {
  const auto entry = tensors.extract(name);
  if (!entry) return {};
  const StoredTensor& tensor = entry.mapped();
  constexpr int64_t kMostPairs = 2048;
  if (tensor.type_name != "F32" || tensor.shape.size() != 1 || tensor.shape[0] < 1 ||
      tensor.shape[0] > kMostPairs)
    tensor.fail("must be a vector of F32, with a factor for each rotary pair");
  std::vector<float> factors(tensor.shape[0]);
  std::memcpy(factors.data(), tensor.read().view.data(), tensor.byte_count());
  return factors;
}

/// Zero stands for "none" in several keys.
Json unless_zero(const Config& keys, const std::string& key) {
  return keys.has(key) && keys.at(key) != 0 ? Json(keys.positive(key)) : Json();
}

Json rotary_scaling(const Config& keys, StoredTensors& tensors) {
  for (const char* key : {"rope.scaling.yarn_log_multiplier", "rope.scaling.alpha"})
    keys.require_default(key, 0);
  const std::string type = keys.text("rope.scaling.type", "linear");
  Json factor = unless_zero(keys, "rope.scaling.factor");
  if (factor.is_null()) factor = unless_zero(keys, "rope.scale_linear");
  if (tensors.contains("rope_factors_long.weight")) {
    return {{"rope_type", "longrope"},
            {"attention_factor", 1},
            {"long_factor", take_factors(tensors, "rope_factors_long.weight")},
            {"short_factor", take_factors(tensors, "rope_factors_short.weight")}};
  }
  if (type == "none" || (type == "linear" && factor.is_null())) return Json::object();
  return {{"rope_type", type},
          {"factor", factor},
          {"beta_fast", keys.at("rope.scaling.yarn_beta_fast")},
          {"beta_slow", keys.at("rope.scaling.yarn_beta_slow")}};
}

void add_windows(Json& config, const Architecture& architecture, const Config& keys) {
  const char* window = "attention.sliding_window";
  const char* pattern = "attention.sliding_window_pattern";
  // Only Gemma 2 has a window that its files need not state.
  if (keys.has(window) || !architecture.caps_scores)
    config["sliding_window"] = unless_zero(keys, window);
  if (!keys.at(pattern).is_array()) {
    if (keys.has(pattern)) config["sliding_window_pattern"] = keys.count(pattern);
    return;
  }
  for (const Json& slides : keys.at(pattern))
    config["layer_types"].push_back(slides == true || slides == 1 ? "sliding_attention"
                                                                  : "full_attention");
}

void add_heads(Json& config, const Config& keys) {
  const int64_t heads = keys.count("attention.head_count");
  const int64_t share = keys.count("embedding_length") / heads;
  const int64_t depth = keys.count("attention.key_length", std::max<int64_t>(share, 1));
  keys.require_default("attention.value_length", depth);
  config["num_key_value_heads"] = keys.count("attention.head_count_kv", heads);
  config["head_dim"] = depth;
  // The share is rounded down when it is used, so it is given a little too high.
  if (const int64_t rotated = keys.count("rope.dimension_count", depth); rotated != depth)
    config["partial_rotary_factor"] =
        (static_cast<double>(rotated) + 0.5) / static_cast<double>(depth);
  // No key holds Gemma's scale of the scores. It differs from the usual one in the models of 27
  // billion weights, which are known by their count of layers.
  const int64_t layers = keys.count("block_count");
  config["query_pre_attn_scalar"] = layers == 46 || layers == 62 ? share : depth;
}

Json config_of(const Architecture& architecture, const Config& keys, StoredTensors& tensors) {
  keys.require_default("attention.causal", true);
  keys.require_default("pooling_type", 0);
  keys.require_default("attention.scale", 0);
  if (!architecture.has_experts) keys.require_default("expert_count", 0);
  const auto embeddings = tensors.find("token_embd.weight");
  if (embeddings == tensors.end() || embeddings->second.shape.size() != 2)
    fail(ErrorCode::InvalidFile, "the tensor 'token_embd.weight' is missing, or is no matrix");
  Json config = {{"vocab_size", keys.count("vocab_size", embeddings->second.shape[0])},
                 {"rms_norm_eps", keys.positive("attention.layer_norm_rms_epsilon")},
                 {"rope_theta", keys.positive("rope.freq_base", 10000)},
                 {"rope_local_base_freq", keys.at("rope.freq_base_swa")},
                 {"rope_scaling", rotary_scaling(keys, tensors)},
                 {"original_max_position_embeddings",
                  unless_zero(keys, "rope.scaling.original_context_length")},
                 {"norm_topk_prob", true},
                 {"tie_word_embeddings", true}};
  for (const auto& [key, name] : kRequiredCountKeys) config[name] = keys.count(key);
  for (const auto& [key, name] : kExpertKeys) {
    if (keys.has(key)) config[name] = keys.count(key, {}, 0);
  }
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (keys.has(key)) config[key] = unless_zero(keys, key);
  }
  add_heads(config, keys);
  add_windows(config, architecture, keys);
  return config;
}

/// A file for Llama 3 has the outcome of its rotary scaling, as a divisor for each frequency.
void slow_frequencies(Rotary& rotary, StoredTensors& tensors) {
  const char* name = "rope_freqs.weight";
  if (!tensors.contains(name)) return;
  const Json stored = {{name, take_factors(tensors, name)}};
  const std::vector<double> divisors =
      Config(stored).positives(name, std::ssize(rotary.frequencies));
  for (size_t i = 0; i < divisors.size(); ++i)
    rotary.frequencies[i] /= static_cast<float>(divisors[i]);
}

Json generation_of(const Json& metadata) {
  const Config tokenizer(metadata, "tokenizer.ggml.");
  std::vector<int64_t> stops;
  const auto add_stop = [&](int64_t token) {
    if (std::ranges::count(stops, token) == 0) stops.push_back(token);
  };
  for (const char* key : {"eos_token_id", "eot_token_id", "eom_token_id"}) {
    if (tokenizer.has(key)) add_stop(tokenizer.count(key, {}, 0));
  }
  const Json& words = tokenizer.list("tokens");
  for (const std::string_view end : kEndsOfTurns) {
    const auto found = std::find(words.begin(), words.end(), Json(end));
    if (found != words.end()) add_stop(found - words.begin());
  }
  // llama.cpp's caches have 16 bits too. These have a scale for each row, so they cannot overflow.
  Json generation = {{"eos_token_id", stops}, {"state_dtype", "int16"}};
  if (tokenizer.has("bos_token_id"))
    generation["bos_token_id"] = tokenizer.count("bos_token_id", {}, 0);
  const Config sampling(metadata, "general.sampling.");
  for (const auto& [key, name] : kSamplingKeys) {
    if (sampling.has(key)) generation[name] = sampling.at(key);
  }
  if (sampling.has("temp")) generation["do_sample"] = true;
  return generation;
}

}  // namespace

Model read_gguf(const File& first, const FindFile& find) {
  GgufHeader header = read_gguf_header(first);
  const Config general(header.metadata);
  Model model{.generation = generation_of(header.metadata), .is_gguf = true};
  add_tensors(model.tensors, std::move(header.tensors));
  add_other_parts(model.tensors, general, find);
  if (general.at("general.type") == "adapter") refuse_feature("an adapter, such as a LoRA,");
  const std::string name = general.text("general.architecture");
  const Architecture& architecture = find_architecture(&Architecture::gguf_name, name);
  const Config keys(header.metadata, name + ".");
  model.settings = settings_of(architecture, config_of(architecture, keys, model.tensors));
  model.settings.rotary.gain *= keys.positive("rope.scaling.attn_factor", 1);
  slow_frequencies(model.settings.rotary, model.tensors);
  return model;
}

}  // namespace insitu::decoders
