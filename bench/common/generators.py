"""Times one engine's greedy generation, in a process that holds nothing else.

usage: generators.py ENGINE MODEL THREADS PROMPT_TOKENS NEW_TOKENS

It prints the tokens a second of the prompt and of the steps, and the peak of resident MiB.
"""

import itertools
import json
import os
import random
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Stream = Callable[[list[int]], Iterator[int]]

MAX_LENGTH = 2304
WARM_UP_TOKENS = 32
# A short prompt is timed several times, up to about this many tokens.
TIMED_PROMPT_TOKENS = 400
ONNX_RUNTIME_CHUNK = 256


def with_insitu(folder: Path, threads: int) -> Stream:
    import insitu

    options: dict[str, Any] = {"threads": threads, "stop": ()}
    # Its caches have 16 bits, as llama.cpp's do. Those of a GGUF file have by default.
    if folder.is_dir():
        options["state_dtype"] = "float16"
    # The peers keep no earlier texts either, and these random prompts lead to texts that repeat.
    options |= {"prefix_bytes": 0, "speculate": False}
    return insitu.Generator(folder, max_length=MAX_LENGTH, **options).stream


def with_onnx_runtime(folder: Path, threads: int) -> Stream:
    """Caches are bound in place where the export allows it, and else stay in the engine."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    ports = {port.name: port for port in session.get_inputs()}
    pairs = {name: name.replace("past_key_values", "present") for name in ports if "past" in name}
    _, heads, _, depth = ports[next(iter(pairs))].shape
    in_place = (folder / "genai_config.json").exists()
    if in_place:
        config = json.loads((folder / "genai_config.json").read_text())
        depth = config["model"]["decoder"]["head_size"]
    shape = (1, heads, MAX_LENGTH if in_place else 0, depth)
    first = {n: onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros(shape, "f4")) for n in pairs}

    def stream(prompt: list[int]) -> Iterator[int]:
        binding, past, tokens = session.io_binding(), 0, prompt
        binding.bind_output("logits")
        for name, present in pairs.items():
            binding.bind_ortvalue_input(name, first[name])
            if in_place:
                binding.bind_ortvalue_output(present, first[name])
        while True:
            chunk, tokens = tokens[:ONNX_RUNTIME_CHUNK], tokens[ONNX_RUNTIME_CHUNK:]
            binding.bind_cpu_input("input_ids", np.array([chunk]))
            binding.bind_cpu_input("attention_mask", np.ones((1, past + len(chunk)), np.int64))
            if "position_ids" in ports:
                binding.bind_cpu_input("position_ids", np.arange(past, past + len(chunk))[None])
            for name in ["logits", *([] if in_place else pairs.values())]:
                binding.bind_output(name)
            session.run_with_iobinding(binding)
            past += len(chunk)
            outputs = binding.get_outputs_as_ortvaluevector()
            if not in_place:
                for i, name in enumerate(pairs):
                    binding._iobinding.bind_ortvalue_input(name, outputs[i + 1])
            if not tokens:
                tokens = [int(outputs[0].numpy()[0, -1].argmax())]
                yield tokens[0]

    return stream


def with_llama_cpp(file: Path, threads: int, flash: bool) -> Stream:
    import ctypes

    import llama_cpp as llama

    llama.llama_backend_init()
    loading = llama.llama_model_default_params()
    # With a mapped file, it would hold both the weights that it repacks and their originals.
    loading.load_mode = llama.LLAMA_LOAD_MODE_NONE
    model = llama.llama_model_load_from_file(bytes(file), loading)
    options = llama.llama_context_default_params()
    options.n_ctx = options.n_batch = MAX_LENGTH
    options.n_threads = options.n_threads_batch = threads
    options.flash_attn_type = int(flash)
    context = llama.llama_init_from_model(model, options)
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def stream(tokens: list[int]) -> Iterator[int]:
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        while True:
            array = (ctypes.c_int32 * len(tokens))(*tokens)
            if llama.llama_decode(context, llama.llama_batch_get_one(array, len(tokens))):
                raise RuntimeError("llama.cpp could not decode")
            logits = np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (vocabulary,))
            tokens = [int(logits.argmax())]
            yield tokens[0]

    return stream


ENGINES: dict[str, Callable[[Path, int], Stream]] = {
    "insitu": with_insitu,
    "ONNX Runtime": with_onnx_runtime,
    "llama.cpp": lambda file, threads: with_llama_cpp(file, threads, flash=False),
    "llama.cpp, flash attention": lambda file, threads: with_llama_cpp(file, threads, flash=True),
}


def measure(stream: Stream, prompt_tokens: int, new_tokens: int) -> dict[str, Any]:
    # No two prompts share a prefix, so nothing can be reused.
    starts = itertools.count(100)

    def prompt(count: int) -> list[int]:
        return [next(starts), *random.Random(0).choices(range(100, 30_000), k=count - 1)]

    list(itertools.islice(stream(prompt(WARM_UP_TOKENS)), 4))
    prefills, steps = [], []
    for _ in range(max(TIMED_PROMPT_TOKENS // prompt_tokens, 1)):
        given = prompt(prompt_tokens)
        times = [time.perf_counter()]
        times += [time.perf_counter() for _ in itertools.islice(stream(given), new_tokens + 1)]
        prefills.append(times[1] - times[0])
        steps.append((times[-1] - times[1]) / new_tokens)
    peak = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]
    return {
        "prefill": prompt_tokens / min(prefills),
        "decode": 1 / min(steps),
        "mib": int(peak) / 1024,
    }


if __name__ == "__main__":
    engine, path, *counts = sys.argv[1:]
    threads, *tokens = map(int, counts)
    print(json.dumps(measure(ENGINES[engine](Path(path), threads), *tokens)))
