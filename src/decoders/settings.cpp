#include "decoders/settings.h"

#include <algorithm>
#include <cmath>

#include "ops/formulas.h"
#include "support/error.h"

namespace insitu::decoders {
namespace {

constexpr int64_t kMostLayers = 1024;
constexpr int64_t kDeepestHead = 4096;
constexpr double kUsualRotaryBase = 10000;

auto activation_named(const std::string& name) {
  if (name == "silu" || name == "swish") return &ops::silu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return &ops::gelu_tanh;
  if (name == "gelu") return &ops::gelu;
  if (name == "relu") return &ops::relu;
  refuse_feature(fmt::format("the activation '{:.60}'", name));
}

bool has_window(const Architecture& architecture, const Config& config, int64_t layer) {
  using enum Architecture::Windows;
  if (architecture.windows == None || !config.has("sliding_window") ||
      !config.flag("use_sliding_window", true))
    return false;
  if (architecture.windows == All) return true;
  if (config.has("layer_types")) return config.at("layer_types")[layer] == "sliding_attention";
  if (architecture.windows == Late) return layer >= config.count("max_window_layers", {}, 0);
  return (layer + 1) % config.count("sliding_window_pattern") != 0;
}

bool is_sparse(const Config& config, int64_t layer) {
  const Json& dense = config.list("mlp_only_layers");
  return std::find(dense.begin(), dense.end(), Json(layer)) == dense.end() &&
         (layer + 1) % config.count("decoder_sparse_step", 1) == 0;
}

void check_layer_types(const Architecture& architecture, const Config& config, int64_t count) {
  using enum Architecture::Windows;
  if (!config.has("layer_types")) return;
  const Json& types = config.list("layer_types");
  if (std::ssize(types) != count) config.refuse("layer_types", "a list with one for each layer");
  const bool may_differ = architecture.windows == Late || architecture.windows == Periodic;
  for (int64_t layer = 0; layer < count; ++layer) {
    const bool is_known = types[layer] == "full_attention" || types[layer] == "sliding_attention";
    const bool agrees =
        (types[layer] == "sliding_attention") == has_window(architecture, config, layer);
    if (!is_known || (!may_differ && !agrees)) config.require_default("layer_types", {});
  }
}

std::vector<Settings::Layer> layers_of(const Settings& settings, const Config& config) {
  const int64_t count = config.count("num_hidden_layers");
  if (count > kMostLayers)
    config.refuse("num_hidden_layers", fmt::format("at most {}", kMostLayers));
  check_layer_types(*settings.architecture, config, count);
  std::vector<Settings::Layer> layers(count);
  for (int64_t layer = 0; layer < count; ++layer) {
    if (has_window(*settings.architecture, config, layer))
      layers[layer].window = config.count("sliding_window");
    layers[layer].has_experts = settings.experts.count > 0 && is_sparse(config, layer);
  }
  return layers;
}

Settings::Experts experts_of(const Config& config) {
  const Settings::Experts experts{
      config.count(config.has("num_local_experts") ? "num_local_experts" : "num_experts", {}, 0),
      config.count("num_experts_per_tok"), config.count("moe_intermediate_size"),
      config.flag("norm_topk_prob")};
  if (experts.count > 0 && experts.chosen > experts.count)
    config.refuse("num_experts_per_tok", "at most the count of experts");
  return experts;
}

/// transformers 5 has one object, `rope_parameters`. Earlier releases spread the same facts over
/// `rope_scaling` and several settings of the model.
Json rotary_parameters(const Architecture& architecture, const Config& config, bool is_local) {
  const Config stated(config.object("rope_parameters"));
  Json parameters = architecture.has_local_rotary
                        ? stated.object(is_local ? "sliding_attention" : "full_attention")
                        : config.object("rope_parameters");
  if (stated.has("full_attention") && !architecture.has_local_rotary)
    config.require_default("rope_parameters", {});
  if (!is_local) parameters.update(config.object("rope_scaling"));
  const Config own(parameters);
  std::string type = own.text("rope_type", own.text("type", "default"));
  // Phi-3's first checkpoints have other names for its two tables.
  if (type == "su" || (type == "yarn" && own.has("long_factor"))) type = "longrope";
  parameters["rope_type"] = type;
  parameters["rope_theta"] = own.positive(
      "rope_theta",
      config.positive(is_local ? "rope_local_base_freq" : "rope_theta", kUsualRotaryBase));
  parameters["partial_rotary_factor"] =
      own.positive("partial_rotary_factor", config.positive("partial_rotary_factor", 1));
  if (const char* key = "original_max_position_embeddings"; config.has(key))
    parameters[key] = config.at(key);
  return parameters;
}

Rotary rotary_for(const Settings& settings, const Config& config, bool is_local) {
  const Json object = rotary_parameters(*settings.architecture, config, is_local);
  const Config parameters(object);
  if (!settings.architecture->has_partial_rotary)
    parameters.require_default("partial_rotary_factor", 1);
  const double share = parameters.positive("partial_rotary_factor");
  const auto depth =
      static_cast<int64_t>(static_cast<double>(settings.head_depth) * std::min(share, 1.0));
  if (share > 1 || depth == 0 || depth % 2 != 0) {
    fail(ErrorCode::InvalidFile, "a share of {} of a head of {} is no whole count of rotary pairs",
         share, settings.head_depth);
  }
  return rotary_of(parameters, depth, settings.positions);
}

void read_heads(Settings& settings, const Config& config) {
  settings.heads = config.count("num_attention_heads");
  settings.key_heads = config.count("num_key_value_heads", settings.heads);
  if (settings.heads % settings.key_heads != 0) {
    fail(ErrorCode::InvalidFile, "{} heads of queries cannot share {} heads of keys evenly",
         settings.heads, settings.key_heads);
  }
  settings.head_depth = config.count("head_dim", settings.width / settings.heads);
  if (settings.head_depth == 0 || settings.head_depth > kDeepestHead) {
    fail(ErrorCode::InvalidFile, "a head must be from 1 to {} deep, not {}", kDeepestHead,
         settings.head_depth);
  }
  settings.score_scale = 1 / std::sqrt(settings.architecture->has_gemma_norms
                                           ? config.positive("query_pre_attn_scalar")
                                           : static_cast<double>(settings.head_depth));
}

}  // namespace

Json with_defaults(const Architecture& architecture, const Json& config) {
  Json whole = Json::parse(architecture.defaults);
  whole.update(config);
  return whole;
}

Settings settings_of(const Architecture& architecture, const Json& object) {
  const Json whole = with_defaults(architecture, object);
  const Config config(whole);
  config.require_default("use_bidirectional_attention", false);
  config.require_default("is_causal", true);
  config.require_default("per_layer_config", Json::object());
  Settings settings{
      .architecture = &architecture,
      .vocabulary = config.count("vocab_size"),
      .positions = config.count("max_position_embeddings"),
      .width = config.count("hidden_size"),
      .hidden = config.count("intermediate_size"),
      .activation = activation_named(architecture.has_gemma_norms
                                         ? config.text("hidden_activation", "gelu_pytorch_tanh")
                                         : config.text("hidden_act", "silu")),
      .epsilon = config.positive("rms_norm_eps", 1e-6),
      .score_cap = architecture.caps_scores ? config.positive("attn_logit_softcapping", 0) : 0,
      .logit_cap = architecture.caps_logits ? config.positive("final_logit_softcapping", 0) : 0,
      .has_attention_bias = config.flag("attention_bias"),
      .has_feed_forward_bias = config.flag("mlp_bias"),
      .ties_embeddings = config.flag("tie_word_embeddings")};
  read_heads(settings, config);
  if (architecture.has_experts) settings.experts = experts_of(config);
  settings.layers = layers_of(settings, config);
  settings.rotary = rotary_for(settings, config, false);
  if (architecture.has_local_rotary) settings.local_rotary = rotary_for(settings, config, true);
  return settings;
}

Json limits_of(const Settings& settings) {
  Json limits = {{"model_type", settings.architecture->model_type},
                 {"vocab_size", settings.vocabulary},
                 {"max_position_embeddings", settings.positions}};
  if (settings.rotary.switch_length > 0) {
    limits["rope_scaling"] = {{"rope_type", "longrope"},
                              {"original_max_position_embeddings", settings.rotary.switch_length}};
    limits["rope_parameters"] = limits["rope_scaling"];
  }
  return limits;
}

}  // namespace insitu::decoders
