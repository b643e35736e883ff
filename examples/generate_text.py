"""Continues a text with DistilGPT-2. The keys and values stay in place from token to token."""

import sys

import numpy as np
from gpt2_step import build_step, read_weights
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import insitu

REPOSITORY = "distilbert/distilgpt2"
NEW_TOKENS = 24


def main(prompt: str = "The capital of France is") -> None:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    step = build_step(read_weights(hf_hub_download(REPOSITORY, "model.safetensors")))
    names = [value.name for value in step.graph.input if value.name.startswith("past")]
    carry = {name: name.replace("past", "present") for name in names}
    model = insitu.compile(step, carry=carry, max_dims={"past": 256})

    tokens = list(tokenizer.encode(prompt).ids)
    state = model.new_state()
    for at in range(len(tokens) + NEW_TOKENS - 1):
        inputs = {"token": np.array([[tokens[at]]]), "at": np.array([[at]])}
        logits = model.run(inputs, state=state)["logits"]
        if at + 1 == len(tokens):
            tokens.append(int(logits.argmax()))
    print(tokenizer.decode(tokens))
    print(f"{state.length} positions in {state.nbytes / 2**20:.0f} MiB of state")


if __name__ == "__main__":
    main(*sys.argv[1:2])
