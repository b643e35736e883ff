#pragma once

#include <optional>
#include <vector>

#include "decoders/architectures.h"
#include "decoders/rotary.h"
#include "kernel/scalar.h"

namespace insitu::decoders {

/// All that decides a decoder's graph, apart from its weights.
struct Settings {
  struct Layer {
    std::optional<int64_t> window;  ///< How many tokens a query sees, with its own.
    bool has_experts = false;
  };
  struct Experts {
    int64_t count = 0;
    int64_t chosen = 0;
    int64_t hidden = 0;
    bool normalizes = false;  ///< The shares of the chosen experts are made to add up to 1.
  };

  const Architecture* architecture = nullptr;
  int64_t vocabulary = 0;
  int64_t positions = 0;
  int64_t width = 0;
  int64_t hidden = 0;  ///< The width within a feed-forward layer.
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_depth = 0;
  std::vector<Layer> layers;
  Experts experts;
  Scalar (*activation)(const Scalar&) = nullptr;
  double epsilon = 0;
  double score_scale = 1;
  double score_cap = 0;  ///< Zero stands for none, as for `logit_cap`.
  double logit_cap = 0;
  bool has_attention_bias = false;
  bool has_feed_forward_bias = false;
  bool ties_embeddings = false;
  Rotary rotary;
  std::optional<Rotary> local_rotary;  ///< For the layers with a window, if they have their own.
};

/// `config` with the architecture's default for each setting that it lacks.
Json with_defaults(const Architecture& architecture, const Json& config);

/// Reads settings that have transformers' names, and refuses those that insitu cannot heed.
Settings settings_of(const Architecture& architecture, const Json& config);

/// What generation must know of the settings, under transformers' names.
Json limits_of(const Settings& settings);

}  // namespace insitu::decoders
