#include "decoders/architectures.h"

#include <array>
#include <vector>

#include "support/error.h"
#include "support/suggest.h"

namespace insitu::decoders {
namespace {

using Windows = Architecture::Windows;

constexpr std::array kArchitectures = std::to_array<Architecture>({
    {.model_type = "llama",
     .gguf_name = "llama",
     .defaults = R"({"max_position_embeddings": 2048, "bos_token_id": 1, "eos_token_id": 2})",
     .gguf_interleaves = true},
    {.model_type = "mistral",
     .defaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
                     "sliding_window": 4096, "bos_token_id": 1, "eos_token_id": 2})",
     .windows = Windows::All},
    {.model_type = "qwen2",
     .gguf_name = "qwen2",
     .defaults = R"({"max_position_embeddings": 32768, "num_key_value_heads": 32,
                     "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28})",
     .windows = Windows::Late,
     .has_qkv_bias = true},
    {.model_type = "qwen3",
     .gguf_name = "qwen3",
     .defaults = R"({"max_position_embeddings": 32768, "num_key_value_heads": 32, "head_dim": 128,
                     "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28})",
     .windows = Windows::Late,
     .normalizes_heads = true},
    {.model_type = "qwen3_moe",
     .gguf_name = "qwen3moe",
     .defaults = R"({"max_position_embeddings": 32768, "num_key_value_heads": 4,
                     "use_sliding_window": false, "sliding_window": 4096, "num_experts": 128,
                     "num_experts_per_tok": 8, "moe_intermediate_size": 768})",
     .windows = Windows::All,
     .normalizes_heads = true,
     .has_experts = true},
    {.model_type = "gemma2",
     .gguf_name = "gemma2",
     .defaults = R"({"max_position_embeddings": 8192, "vocab_size": 256000,
                     "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                     "query_pre_attn_scalar": 256,
                     "sliding_window": 4096, "sliding_window_pattern": 2,
                     "attn_logit_softcapping": 50, "final_logit_softcapping": 30,
                     "tie_word_embeddings": true, "bos_token_id": 2, "eos_token_id": 1})",
     .windows = Windows::Periodic,
     .has_gemma_norms = true,
     .caps_scores = true,
     .caps_logits = true},
    {.model_type = "gemma3_text",
     .gguf_name = "gemma3",
     .defaults = R"({"max_position_embeddings": 131072, "vocab_size": 262208,
                     "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                     "query_pre_attn_scalar": 256,
                     "sliding_window": 4096, "sliding_window_pattern": 6, "rope_theta": 1e6,
                     "tie_word_embeddings": true, "bos_token_id": 2, "eos_token_id": 1})",
     .windows = Windows::Periodic,
     .normalizes_heads = true,
     .has_gemma_norms = true,
     .caps_logits = true,
     .has_local_rotary = true},
    {.model_type = "phi3",
     .gguf_name = "phi3",
     .defaults = R"({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
                     "rms_norm_eps": 1e-5, "bos_token_id": 1, "eos_token_id": 32000})",
     .windows = Windows::All,
     .joins_gate_and_up = true,
     .has_partial_rotary = true},
});

}  // namespace

const Architecture& find_architecture(std::string_view Architecture::* column,
                                      const std::string& name) {
  std::vector<std::string> known;
  for (const Architecture& row : kArchitectures) {
    if ((row.*column).empty()) continue;
    if (row.*column == name) return row;
    known.emplace_back(row.*column);
  }
  fail(ErrorCode::Unsupported,
       "the architecture '{:.60}' is not supported, only {}; export the model to ONNX", name,
       list_names(known));
}

}  // namespace insitu::decoders
