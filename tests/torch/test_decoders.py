"""Each architecture that insitu builds from settings, as a checkpoint and as a GGUF file."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf

import insitu

sys.path.append(str(Path(__file__).parents[1] / "python" / "common"))

from decoder_files import as_gguf_tensors, first_call, write_gguf

SIZES = {
    "vocab_size": 96, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64,
    "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "initializer_range": 0.2,
}  # fmt: skip
TOKENS = np.random.default_rng(0).integers(3, 96, 24).tolist()
FIRST = {"original_max_position_embeddings": 16}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0} | FIRST
LINEAR = {"rope_type": "linear", "factor": 8.0}
LONG = {"type": "longrope", "short_factor": [1.0, 1.1, 1.2], "long_factor": [1.0, 2.0, 5.0]}
GEMMA = {"head_dim": 16, "sliding_window": 7, "query_pre_attn_scalar": 16}
EXPERTS = {"head_dim": 8, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
LATE_WINDOWS = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
# The model's type, and its settings in the words of transformers 4, which published models have.
MODELS = {
    "llama3": ("llama", {"rope_scaling": LLAMA3 | FIRST, "rope_theta": 50.0}),
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 16}),
    "mistral": ("mistral", {"sliding_window": 5, "hidden_act": "gelu"}),
    "qwen2": ("qwen2", {"rope_scaling": YARN, "sliding_window": 5}),
    "qwen2 with windows": ("qwen2", LATE_WINDOWS),
    "qwen3": ("qwen3", {"head_dim": 16, "tie_word_embeddings": True}),
    "qwen3_moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}),
    "qwen3_moe, partly dense": ("qwen3_moe", EXPERTS | {"mlp_only_layers": [0]}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", GEMMA | {"rope_scaling": LINEAR, "sliding_window_pattern": 2}),
    "phi4": ("phi3", {"rope_scaling": LONG, "partial_rotary_factor": 0.75} | FIRST),
    "phi3": ("phi3", {"sliding_window": 9}),
}


def random_model(config, kind=hf.AutoModelForCausalLM):
    torch.manual_seed(0)
    model = kind.from_config(config, attn_implementation="eager").eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 1:  # Otherwise a norm or a bias that was left out would not show.
            parameter += torch.randn_like(parameter) / 10
    return model


def model_named(name):
    kind, settings = MODELS[name]
    return random_model(hf.AutoConfig.for_model(kind, **json.loads(json.dumps(SIZES | settings))))


def assert_same_logits(path, model):
    """The first text ends where a long rotary table takes over."""
    for tokens in (TOKENS[:16], TOKENS):
        expected = model(torch.tensor([tokens]), use_cache=False).logits
        logits = insitu.interpret(path, first_call(path, tokens))["logits"]
        np.testing.assert_allclose(logits, expected, atol=2e-4)


@pytest.mark.parametrize("name", MODELS)
def test_a_checkpoint_gives_transformers_logits(tmp_path, name):
    model = model_named(name)
    model.save_pretrained(tmp_path)
    assert_same_logits(tmp_path, model)
    # As an earlier release wrote the settings, and as this one holds the tensors.
    model.save_pretrained(tmp_path, save_original_format=False)
    kind, settings = MODELS[name]
    (tmp_path / "config.json").write_text(json.dumps(SIZES | settings | {"model_type": kind}))
    assert_same_logits(tmp_path, model)


@pytest.mark.parametrize("original", [True, False])
def test_the_text_part_of_gemma_3_is_read(tmp_path, original):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "image_size": 32}
    config = hf.Gemma3Config(
        text_config=SIZES | GEMMA,
        vision_config=vision | {"num_hidden_layers": 1},
        mm_tokens_per_image=4,
    )
    model = random_model(config, hf.AutoModelForImageTextToText)
    model.save_pretrained(tmp_path, save_original_format=original)
    assert_same_logits(tmp_path, model)


# The file's architecture, with the keys and the tensors that llama.cpp's converter adds.
GGUF_FILES = {
    "llama3": ("llama", {}, {}),
    "llama with biases": ("llama", {}, {}),
    "qwen2": ("qwen2", {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 16}, {}),
    "qwen3": ("qwen3", {}, {}),
    "qwen3_moe": ("qwen3moe", {"expert_count": 4}, {}),
    "gemma2": ("gemma2", {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}, {}),
    "gemma3": ("gemma3", {"rope.freq_base": 1e6, "rope.scaling.factor": 8.0, "attention.sliding_window_pattern": 2}, {}),
    "phi4": (
        "phi3",
        {"rope.dimension_count": 6, "rope.scaling.original_context_length": 16, "rope.scaling.attn_factor": 1.5**0.5},
        {f"rope_factors_{kind}.weight": np.float32(LONG[f"{kind}_factor"]) for kind in ("short", "long")},
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", GGUF_FILES)
def test_a_gguf_file_gives_transformers_logits(tmp_path, name):
    model = model_named(name)
    architecture, keys, more = GGUF_FILES[name]
    config = model.config.to_dict() | {"rope_theta": model.config.rope_parameters.get("rope_theta")}
    weights = {}
    for key, weight in model.named_parameters():
        if key.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate", "up"), weight.chunk(2, 1), strict=True):
                weights[key.replace("gate_up", part) + ".weight"] = half.contiguous().numpy()
        else:
            gain = "gemma" in architecture and key.endswith("norm.weight")
            weights[key + ".weight" * key.endswith("_proj")] = weight.numpy() + np.float32(gain)
    tensors = as_gguf_tensors(config, weights, architecture) | more
    if name == "llama3":
        plain = config["rope_theta"] ** -np.linspace(0, 1, 4, endpoint=False)
        tensors["rope_freqs.weight"] = np.float32(plain / model.model.rotary_emb.inv_freq.numpy())
    keys = {f"{architecture}.{key}": value for key, value in keys.items()}
    assert_same_logits(write_gguf(tmp_path / "m.gguf", config, tensors, keys, architecture), model)
