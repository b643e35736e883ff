"""Embeds a few sentences with MiniLM, and prints how alike they are."""

import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import insitu

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat is asleep on the sofa.",
    "A kitten naps on the couch.",
    "The compiler plans its memory before the first call.",
    "Every buffer gets its place at compile time.",
]


def main() -> None:
    try:
        model_path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
        tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    except Exception as error:  # The hub's client has many ways to say that it is offline.
        print(f"Skipping the real model: {REPOSITORY} could not be fetched.")
        print(error, file=sys.stderr)
        return

    # The batch and the sequence stay symbolic, so this one compile serves any sentences.
    start = time.perf_counter()
    model = insitu.compile(model_path)
    print(f"{REPOSITORY} is ready after {time.perf_counter() - start:.1f} s")

    rows = [tokenizer.encode(sentence) for sentence in SENTENCES]
    tokens = [np.array(row.ids)[np.array(row.attention_mask) == 1] for row in rows]
    ids = np.zeros((len(tokens), max(map(len, tokens))), np.int64)
    for row, sentence in zip(ids, tokens, strict=True):
        row[: len(sentence)] = sentence
    mask = (ids != 0).astype(np.int64)

    start = time.perf_counter()
    outputs = model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
    seconds = time.perf_counter() - start

    embeddings = (outputs["last_hidden_state"] * mask[:, :, None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    for likeness, text in zip(embeddings @ embeddings.T, SENTENCES, strict=True):
        print(*(f"{value:5.2f}" for value in likeness), f" {text}")
    plan = model.explain(at={"batch_size": ids.shape[0], "sequence_length": ids.shape[1]})
    print(f"The call took {seconds * 1e3:.1f} ms, in an arena of {plan.arena_bytes / 1024:.0f} KiB")


if __name__ == "__main__":
    main()
