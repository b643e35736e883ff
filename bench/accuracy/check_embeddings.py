"""How near MiniLM's quantised file keeps real sentences' embeddings to the float32 model's.

It fails where insitu's lie further away than ONNX Runtime's, by more than their ties explain.
"""

import re
from pathlib import Path

import numpy as np
import numpy.typing as npt
from common.engines import Arrays, Engine, onnx_runtime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import insitu

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SLACK = 1.02


def sentences() -> list[Arrays]:
    """Those of the manual's first page."""
    text = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text()
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    calls = []
    for sentence in re.findall(r"[A-Z][a-z ,\n]{40,}\.", text):
        row = tokenizer.encode(sentence)
        ids = np.array(row.ids)[np.array(row.attention_mask) == 1][None]
        calls.append({"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids})
    return calls


def embeddings(engine: Engine, calls: list[Arrays]) -> npt.NDArray[np.float32]:
    means = np.array([engine(call)[0][0].mean(axis=0) for call in calls])
    return np.asarray(means / np.linalg.norm(means, axis=1, keepdims=True), np.float32)


def engines_of(name: str) -> tuple[Engine, Engine]:
    path = Path(hf_hub_download(REPOSITORY, f"onnx/{name}.onnx"))
    model = insitu.compile(path, threads=2)
    return lambda inputs: list(model.run(inputs).values()), onnx_runtime(path, 2)


def main() -> int:
    calls = sentences()
    exact = embeddings(engines_of("model")[1], calls)
    ours, theirs = (
        np.linalg.norm(embeddings(engine, calls) - exact, axis=1).mean()
        for engine in engines_of("model_quantized")
    )
    print(f"mean distance from the float32 embedding, over {len(calls)} sentences:")
    print(f"insitu {ours:.4f}, ONNX Runtime {theirs:.4f}")
    return int(ours > SLACK * theirs)


if __name__ == "__main__":
    raise SystemExit(main())
