#pragma once

#include <string>
#include <string_view>

namespace insitu::decoders {

/// How one family of decoders differs from Llama, apart from what its settings say.
struct Architecture {
  /// Which layers see only a window of the text, where the settings do not list them.
  enum class Windows : uint8_t {
    None,
    All,
    Late,      ///< Those from `max_window_layers` on.
    Periodic,  ///< All but the last of each `sliding_window_pattern`.
  };

  std::string_view model_type;  ///< Its name in config.json.
  std::string_view gguf_name;   ///< Empty if its GGUF files have another architecture's name.
  /// A JSON object of what transformers assumes for the settings that config.json leaves out.
  std::string_view defaults;
  Windows windows = Windows::None;
  bool has_qkv_bias = false;  ///< Queries, keys and values have a bias, whatever the settings say.
  bool normalizes_heads = false;   ///< Each query and key is normalised before it is rotated.
  bool joins_gate_and_up = false;  ///< One matrix has the rows of both.
  bool has_experts = false;
  /// As Gemma does, it scales its embeddings, normalises each branch's result, and stores each
  /// norm's gain less one.
  bool has_gemma_norms = false;
  bool caps_scores = false;       ///< It heeds `attn_logit_softcapping`.
  bool caps_logits = false;       ///< It heeds `final_logit_softcapping`.
  bool has_local_rotary = false;  ///< The layers with a window have rotary angles of their own.
  bool has_partial_rotary = false;
  /// Its GGUF files order the rows of queries and keys so that neighbours are rotated together.
  bool gguf_interleaves = false;
};

/// Throws an Error that lists the known ones unless one has `name` in the given column.
const Architecture& find_architecture(std::string_view Architecture::* column,
                                      const std::string& name);

}  // namespace insitu::decoders
