"""Times the generation engine with many streams, and with speculation.

Eight streams of a 1.2B decoder arrive one after another, beside llama.cpp's fixed batch of eight.
SmolLM2 then copies a passage and writes free text, with speculation and without.
"""

import argparse
import ctypes
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from generation import CACHE, exported
from gguf_speed import default_file
from tokenizers import Tokenizer

import insitu

STREAMS, PROMPT_TOKENS, SECONDS_APART = 8, 8, 0.1
PROMPTS = [random.Random(i).choices(range(100, 30_000), k=PROMPT_TOKENS) for i in range(STREAMS)]
PASSAGE = (
    "The ferry left the harbour at seven, when the fog was still lying on the water. Most of the "
    "passengers stayed below, where it was warm, and drank their tea. An old man stood alone at "
    "the rail and counted the buoys as they passed. He had made this crossing every week for "
    "forty years, and he knew that the island would appear just after the ninth. When it did, he "
    "buttoned his coat, picked up the basket of apples that he had brought for his sister, and "
    "went down the stairs to wait by the door with the others."
)
FREE_TEXTS = ["Tell a story about a lighthouse.", "Why is the sky blue?", "Describe a busy market."]


def arriving_streams(folder: Path, threads: int, new_tokens: int) -> Callable[[], float]:
    """Its time runs from the first arrival to the last token, so it includes the prompts."""
    lm = insitu.Generator(
        folder, 512, threads=threads, state_dtype="float16", stop=(), speculate=False, temperature=0
    )

    def user(number: int) -> int:
        time.sleep(number * SECONDS_APART)
        return len(list(lm.stream(PROMPTS[number], new_tokens)))

    def tokens_a_second() -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(STREAMS) as pool:
            return sum(pool.map(user, range(STREAMS))) / (time.perf_counter() - start)

    return tokens_a_second


def llama_cpp_batch(file: Path, threads: int, steps: int) -> Callable[[], float]:
    """Only its steps are timed, and it chooses no tokens."""
    import llama_cpp as llama

    llama.llama_backend_init()
    model = llama.llama_model_load_from_file(bytes(file), llama.llama_model_default_params())
    options = llama.llama_context_default_params()
    options.n_ctx, options.n_seq_max = 256 * STREAMS, STREAMS
    options.n_threads = options.n_threads_batch = threads
    context = llama.llama_init_from_model(model, options)
    batch = llama.llama_batch_init(STREAMS, 0, 1)

    def tokens_a_second() -> float:
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        times = []
        for position in range(steps):
            batch.n_tokens = STREAMS
            for i, prompt in enumerate(PROMPTS):
                batch.token[i], batch.pos[i] = prompt[position % PROMPT_TOKENS], position
                batch.n_seq_id[i], batch.seq_id[i][0], batch.logits[i] = 1, i, ctypes.c_int8(1)
            start = time.perf_counter()
            if llama.llama_decode(context, batch):
                raise RuntimeError("llama.cpp could not decode")
            times.append(time.perf_counter() - start)
        return STREAMS / statistics.median(times)

    return tokens_a_second


def report_streams(options: argparse.Namespace) -> None:
    file = options.gguf or default_file()
    ours = arriving_streams(options.export or file, options.threads, options.new_tokens)
    theirs = llama_cpp_batch(file, options.threads, PROMPT_TOKENS)
    rounds = np.array([(ours(), theirs()) for _ in range(options.rounds)])
    own, peer = np.median(rounds, 0)
    lead = np.median(rounds[:, 0] / rounds[:, 1])
    print(f"eight streams: {own:.0f} tokens/s, llama.cpp's batch {peer:.0f}: {lead:.2f}×")


def report_speculation(options: argparse.Namespace) -> None:
    folder = exported(options.models, "smol_genai_int4")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    plain, guessing = (
        insitu.Generator(folder, threads=options.threads, speculate=on, temperature=0, stop=())
        for on in (False, True)
    )

    def step_seconds(lm: insitu.Generator, question: str, answer: str) -> float:
        chat = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n{answer}"
        stream = lm.stream(tokenizer.encode(chat).ids, 97)
        next(stream)
        start = time.perf_counter()
        list(stream)
        return time.perf_counter() - start

    copying = (f"Repeat this passage word for word.\n\n{PASSAGE}", " ".join(PASSAGE.split()[:4]))
    for title, tasks in {"copying": [copying], "free text": [(q, "") for q in FREE_TEXTS]}.items():
        ratios = [
            step_seconds(plain, *task) / step_seconds(guessing, *task)
            for _ in range(options.rounds)
            for task in tasks
        ]
        print(f"{title}: {statistics.median(ratios):.2f} times as fast with speculation")


def main() -> None:
    reports = {"streams": report_streams, "speculation": report_speculation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=reports, default=list(reports))
    parser.add_argument("--gguf", type=Path, help="in place of the 1.2B file of random weights")
    parser.add_argument("--export", type=Path, help="for insitu, in place of the GGUF file")
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--models", type=Path, default=CACHE / "language")
    options = parser.parse_args()
    for part in options.parts:
        reports[part](options)


if __name__ == "__main__":
    main()
