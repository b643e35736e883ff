"""Checks generation on trained models against ONNX Runtime.

In float32, 64 greedy tokens must be equal, for each prompt alone and for all in one batch. With
narrow weights, the perplexity of the King James Bible's Acts must be within 2%.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from common.engines import Arrays
from generation import CACHE, HERE, exported
from tokenizers import Tokenizer

import insitu

FLOAT32 = [
    "smol_genai_float32", "smol_optimum_float32", "whisper_optimum", "distilgpt2_optimum",
    "t5_optimum",
]  # fmt: skip
NARROW = ["smol_genai_int4", "smol_optimum_int8"]
TEXTS = [
    "The capital of France is",
    "translate English to German: The old house by the river has been empty for many years.",
    "summarize: A compiler turns a program into machine code, and",
]
SOUNDS = Path("/usr/share/pocketsphinx/test/data/librivox")
WHISPER_TASK = ("<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>")
NEW_TOKENS = 64
WINDOW, WINDOWS = 512, 6
TOLERANCE = 0.02


class Oracle:
    """One of the export's files in ONNX Runtime."""

    def __init__(self, path: Path, threads: int) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(path, options)

    def empty_caches(self) -> Arrays:
        """The heads of all these models have a depth of 64."""
        ports = [port for port in self.session.get_inputs() if port.name.startswith("past")]
        return {port.name: np.zeros((1, port.shape[1], 0, 64), np.float32) for port in ports}

    def __call__(self, available: Arrays) -> Arrays:
        inputs = {port.name: available[port.name] for port in self.session.get_inputs()}
        names = [p.name.replace("present", "past_key_values") for p in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, inputs), strict=True))


def token_inputs(tokens: list[int], past: int) -> Arrays:
    end = past + len(tokens)
    return {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, end), np.int64),
        "position_ids": np.arange(past, end)[None],
    }


def greedy(first: Oracle, step: Oracle, prompt: list[int], known: Arrays) -> list[int]:
    known = known | first(known | first.empty_caches() | token_inputs(prompt, 0))
    tokens = [int(known["logits"][0, -1].argmax())]
    while len(tokens) < NEW_TOKENS:
        known |= step(known | token_inputs(tokens[-1:], len(prompt) + len(tokens) - 1))
        tokens.append(int(known["logits"][0, -1].argmax()))
    return tokens


def cases(folder: Path, tokenizer: Any) -> tuple[list[list[int]], Arrays | None]:
    """Prompts of three lengths, and the encoder's inputs for them."""
    texts = [list(tokenizer.encode(text).ids) for text in TEXTS]
    if not (folder / "encoder_model.onnx").exists():
        return texts, None
    if json.loads((folder / "config.json").read_text())["model_type"] == "whisper":
        sys.path.append(str(HERE.parent / "examples"))
        from transcribe import log_mel, read_sound

        task = [tokenizer.token_to_id(name) for name in WHISPER_TASK]
        sounds = [read_sound(str(path)) for path in sorted(SOUNDS.glob("*.wav"))[:3]]
        features = np.stack([log_mel(sound, 80) for sound in sounds])
        return [task, task[:1], task[:3]], {"input_features": features}
    longest = max(map(len, texts))
    ids = np.array([text + [0] * (longest - len(text)) for text in texts])
    prompts = [[0], [0, *texts[1][5:8]], [0, texts[2][3]]]
    return prompts, {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64)}


def check_tokens(folder: Path, tokenizer: Any, threads: int) -> tuple[bool, str]:
    prompts, encoder_inputs = cases(folder, tokenizer)
    rows: list[Arrays | None] = [None] * len(prompts)
    if encoder_inputs is None:
        model = Oracle(folder / "model.onnx", threads)
        expected = [greedy(model, model, prompt, {}) for prompt in prompts]
    else:
        stems = ("encoder", "decoder", "decoder_with_past")
        encoder, first, step = (Oracle(folder / f"{stem}_model.onnx", threads) for stem in stems)
        expected = []
        for i, prompt in enumerate(prompts):
            rows[i] = row = {name: array[i : i + 1] for name, array in encoder_inputs.items()}
            known = {"encoder_hidden_states": encoder(row)["last_hidden_state"]}
            if "attention_mask" in row:
                known["encoder_attention_mask"] = row["attention_mask"]
            expected.append(greedy(first, step, prompt, known))
    lm = insitu.Generator(folder, threads=threads, stop=(), suppress=())
    alone = [list(lm.stream(p, NEW_TOKENS, row)) for p, row in zip(prompts, rows, strict=True)]
    together = lm.generate(prompts, NEW_TOKENS, encoder_inputs)
    counts = [int((np.array(got) == expected).sum()) for got in (alone, together)]
    total = NEW_TOKENS * len(prompts)
    return counts == [total] * 2, f"of {total} tokens, {counts[0]} equal alone, {counts[1]} batched"


def surprise(logits: Any, tokens: list[int]) -> float:
    """The mean of -log p, over each token after the first."""
    shifted = logits[0, :-1] - logits[0, :-1].max(1, keepdims=True)
    chosen = shifted[np.arange(len(tokens) - 1), tokens[1:]]
    return float(np.mean(np.log(np.exp(shifted).sum(1)) - chosen))


def check_perplexity(folder: Path, tokenizer: Any, threads: int) -> tuple[bool, str]:
    """insitu keeps its caches in 16 bits here, as it does when it is timed."""
    text = subprocess.check_output(["bible", "-l100000", "Acts1:1-10:1"], text=True)
    tokens = list(tokenizer.encode(" ".join(text.split())).ids)
    oracle = Oracle(folder / "model.onnx", threads)
    model = insitu.compile(
        folder / "model.onnx", carry="auto", state_dtype="float16", threads=threads
    )
    own, peer = [], []
    for start in range(0, WINDOW * WINDOWS, WINDOW):
        window = tokens[start : start + WINDOW]
        inputs = token_inputs(window, 0)
        taken = {name: inputs[name] for name in model.input_names if name in inputs}
        own.append(surprise(model.run(taken, model.new_state())["logits"], window))
        peer.append(surprise(oracle(inputs | oracle.empty_caches())["logits"], window))
    ours, theirs = np.exp(np.mean(own)), np.exp(np.mean(peer))
    summary = f"perplexity {ours:.3f}, against {theirs:.3f} ({ours / theirs - 1:+.2%})"
    return bool(abs(ours / theirs - 1) <= TOLERANCE), summary


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", default=FLOAT32 + NARROW)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--models", type=Path, default=CACHE / "language")
    options = parser.parse_args()
    failures = 0
    for name in options.names:
        folder = exported(options.models, name)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        check = check_perplexity if name in NARROW else check_tokens
        passed, summary = check(folder, tokenizer, options.threads)
        print(f"{'ok' if passed else 'WRONG'}: {name}: {summary}", flush=True)
        failures += not passed
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
