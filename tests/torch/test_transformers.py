"""transformers' models: `generate` with a static cache, and weights from safetensors."""

import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers
from support import assert_close, strictly

import insitu.torch


def test_a_static_cache_is_updated_in_place():
    config = transformers.LlamaConfig(
        vocab_size=97, hidden_size=32, intermediate_size=48, num_hidden_layers=2, initializer_range=0.3,
        num_attention_heads=4, num_key_value_heads=2, eos_token_id=None,
    )  # fmt: skip
    model, prompt = transformers.LlamaForCausalLM(config).eval(), torch.tensor([[5, 9, 2, 40]])
    caches = [transformers.StaticCache(config, max_cache_len=64) for _ in range(2)]
    for cache in caches:
        cache.early_initialization(1, 2, 8, torch.float32, "cpu")
    addresses = [layer.keys.data_ptr() for layer in caches[1].layers]
    tokens = []

    def generate(cache):
        tokens.append(model.generate(prompt, past_key_values=cache, max_new_tokens=8).tolist())

    generate(caches[0])
    model.forward = strictly(model.forward)
    plans = insitu.torch.explain(generate, caches[1])
    assert tokens[1] == tokens[0]
    assert [layer.keys.data_ptr() for layer in caches[1].layers] == addresses
    assert_close(*([(layer.keys, layer.values) for layer in cache.layers] for cache in caches))
    writes = [value["why"] for name, value in plans[-1].values.items() if "index_copy" in name]
    assert [why.startswith("written in place over") for why in writes] == [True] * 4


def test_weights_from_safetensors_are_packed_and_stay_live(disk_path):
    config = transformers.BertConfig(
        vocab_size=97, hidden_size=64, intermediate_size=64, num_hidden_layers=1, num_attention_heads=4
    )  # fmt: skip
    transformers.BertModel(config).save_pretrained(disk_path)
    model, ids = transformers.BertModel.from_pretrained(disk_path), torch.tensor([[5, 9, 2]])
    fast = strictly(model)
    [plan] = insitu.torch.explain(fast, ids)
    assert plan.weight_bytes >= sum(x.nbytes for x in model.encoder.parameters() if x.dim() == 2)
    model.encoder.layer[0].output.dense.weight.data[3, 7] += 50
    assert_close(fast(ids)[0], model(ids)[0])


def test_the_example_gives_the_tokens_of_eager_mode():
    try:
        huggingface_hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors")
    except OSError:
        pytest.skip("SmolLM2 cannot be fetched")
    example = Path(__file__).parents[2] / "examples" / "torch_generate.py"
    printed = subprocess.check_output([sys.executable, example], text=True)
    assert "the same tokens as in eager mode: True" in printed
