"""Generates text with transformers and SmolLM2, whose steps insitu compiles through PyTorch.

Usage: torch_generate.py [PROMPT]

The static cache is a set of tensors that each step mutates. insitu writes only their new rows.
"""

import sys
import time
from typing import Any

import torch
import transformers

import insitu.torch

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 32


def generate(model: Any, prompt: Any, cache: Any) -> list[int]:
    cache.reset()
    tokens = model.generate(
        **prompt, past_key_values=cache, max_new_tokens=NEW_TOKENS, do_sample=False
    )
    return list(tokens[0, prompt.input_ids.shape[1] :].tolist())


def timed(title: str, model: Any, prompt: Any, cache: Any) -> list[int]:
    start = time.perf_counter()
    tokens = generate(model, prompt, cache)
    print(f"{title}: {len(tokens) / (time.perf_counter() - start):.1f} tokens a second")
    return tokens


def main() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    prompt = tokenizer(" ".join(sys.argv[1:]) or "The planets are", return_tensors="pt")
    config = model.config
    cache = transformers.StaticCache(config, max_cache_len=prompt.input_ids.shape[1] + 128)
    cache.early_initialization(1, config.num_key_value_heads, config.head_dim, model.dtype, "cpu")
    expected = timed("eager", model, prompt, cache)

    model.forward = torch.compile(
        model.forward, backend="insitu", fullgraph=True, options={"strict": True}
    )
    plans = insitu.torch.explain(generate, model, prompt, cache)  # The first run compiles.
    tokens = timed("insitu", model, prompt, cache)
    print(tokenizer.decode(tokens))
    print(f"the same tokens as in eager mode: {tokens == expected}")
    print(f"a step's working memory: {plans[-1].arena_bytes} bytes")


if __name__ == "__main__":
    main()
