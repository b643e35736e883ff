"""Checks SmolLM2's GGUF files against llama.cpp.

In F16 the greedy tokens must be equal. In blocks, the perplexity of the King James Bible's Acts
must be within 1%. Both engines keep their caches in 16 bits.
"""

import argparse
import itertools
import subprocess
from pathlib import Path

import llama_cpp
import numpy as np
from common.generators import ENGINES
from generation import CACHE, exported
from models.language_models import SMOL, download
from tokenizers import Tokenizer

import insitu
from accuracy.check_generation import NEW_TOKENS, TEXTS, WINDOW, surprise

KINDS = ["f16", "Q8_0", "Q4_0", "Q4_K_M"]
TOLERANCE = 0.01


def encode(text: str) -> list[int]:
    tokenizer = Tokenizer.from_file(str(download(SMOL) / "tokenizer.json")).compile()
    return list(tokenizer.encode(text).ids)


def check_tokens(file: Path, options: argparse.Namespace) -> tuple[bool, str]:
    streams = [ENGINES[name](file, options.threads) for name in ("insitu", "llama.cpp")]
    own, peer = (
        np.array([list(itertools.islice(stream(encode(text)), NEW_TOKENS)) for text in TEXTS])
        for stream in streams
    )
    return bool((own == peer).all()), f"{(own == peer).sum()} of {own.size} tokens are equal"


def check_perplexity(file: Path, options: argparse.Namespace) -> tuple[bool, str]:
    text = subprocess.check_output(["bible", "-l100000", "Acts1:1-10:1"], text=True)
    tokens = encode(" ".join(text.split()))
    model = insitu.compile(
        file,
        carry="auto",
        dims={"batch_size": 1},
        state_dtype="int16",
        threads=options.threads,
    )
    threads = {"n_threads": options.threads, "n_threads_batch": options.threads}
    oracle = llama_cpp.Llama(str(file), n_ctx=WINDOW, logits_all=True, verbose=False, **threads)
    own, peer = [], []
    for start in range(0, WINDOW * options.windows, WINDOW):
        window = tokens[start : start + WINDOW]
        logits = model.run({"input_ids": np.array([window])}, model.new_state())["logits"]
        own.append(surprise(logits, window))
        oracle.reset()
        oracle.eval(window)
        peer.append(surprise(oracle.scores[None, :WINDOW], window))
    ours, theirs = np.exp(np.mean(own)), np.exp(np.mean(peer))
    summary = f"perplexity {ours:.3f}, against {theirs:.3f} ({ours / theirs - 1:+.2%})"
    return bool(abs(ours / theirs - 1) <= TOLERANCE), summary


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", default=KINDS)
    parser.add_argument("--windows", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--models", type=Path, default=CACHE / "language")
    options = parser.parse_args()
    failures = 0
    for kind in options.kinds:
        check = check_tokens if kind == "f16" else check_perplexity
        passed, summary = check(exported(options.models, "smol_gguf") / f"{kind}.gguf", options)
        print(f"{'ok' if passed else 'WRONG'}: {kind}: {summary}", flush=True)
        failures += not passed
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
