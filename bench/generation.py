"""Times text generation with SmolLM2-135M beside ONNX Runtime and llama.cpp.

Each engine runs in a process of its own, and they take turns. A figure is the median of the rounds.
insitu loads its code from the disk cache, which a first process fills.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common.generators import ENGINES

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "insitu"
# For each kind of weights: the export, and llama.cpp's file.
FORMS = {"4-bit": ("smol_genai_int4", "Q4_0"), "int8": ("smol_optimum_int8", "Q8_0")}
FIGURES = ("prefill", "decode", "mib")
# What a step reads of SmolLM2-135M for each earlier token: 30 layers' 16-bit keys and values.
CACHE_BYTES_PER_TOKEN = 30 * 2 * 3 * 64 * 2

Figures = dict[str, float]


def exported(folder: Path, name: str) -> Path:
    if not (folder / name).exists():
        subprocess.run([HERE / "language_models.sh", folder, name], check=True)
    return folder / name


def memory_bandwidth(threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "bandwidth"
        flags = ["-std=c++20", "-O2", "-march=native", "-pthread"]
        subprocess.run(
            ["c++", *flags, HERE / "hardware" / "bandwidth.cpp", "-o", program], check=True
        )
        return float(subprocess.check_output([program, str(threads)]))


def run_engine(engine: str, model: Path, threads: int, prompt: int, new_tokens: int) -> Figures:
    words = [
        sys.executable,
        HERE / "common" / "generators.py",
        engine,
        model,
        threads,
        prompt,
        new_tokens,
    ]
    done = subprocess.run([*map(str, words)], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{engine} failed on {model}:\n{done.stderr[-2000:]}")
    figures: Figures = json.loads(done.stdout)
    return figures


def race(models: dict[str, Path], prompt: int, options: argparse.Namespace) -> dict[str, Figures]:
    rounds = [
        {
            engine: run_engine(engine, model, options.threads, prompt, options.new_tokens)
            for engine, model in models.items()
        }
        for _ in range(options.rounds)
    ]
    return {
        engine: {key: statistics.median(each[engine][key] for each in rounds) for key in FIGURES}
        for engine in models
    }


def lead_over_peers(figures: dict[str, Figures], key: str) -> float:
    peers = [each[key] for engine, each in figures.items() if engine != "insitu"]
    own = figures["insitu"][key]
    return min(peers) / own if key == "mib" else own / max(peers)


def product_bytes(folder: Path) -> int:
    """What a step must read of the weights: all that the file's matrix products take."""
    import onnx

    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    names = {name for node in graph.node if "MatMul" in node.op_type for name in node.input}
    return sum(
        onnx.helper.tensor_dtype_to_np_dtype(weight.data_type).itemsize * math.prod(weight.dims)
        for weight in graph.initializer
        if weight.name in names
    )


def report(form: str, options: argparse.Namespace, bandwidth: float) -> None:
    name, kind = FORMS[form]
    folder = exported(options.models, name)
    models = {
        engine: exported(options.models, "smol_gguf") / f"{kind}.gguf"
        if "llama" in engine
        else folder
        for engine in ["insitu", *options.peers]
    }
    run_engine("insitu", folder, options.threads, 400, 1)
    results = {prompt: race(models, prompt, options) for prompt in options.prompts}

    titles = [form, *(t for n in results for t in (f"prompt of {n:,}: prefill", "decode", "MiB"))]
    rows = [titles, ["---"] * len(titles)]
    for engine in models:
        cells = [f"{figures[engine][key]:,.0f}" for figures in results.values() for key in FIGURES]
        rows.append([engine, *cells])
    leads = [f"{lead_over_peers(each, key):.2f}×" for each in results.values() for key in FIGURES]
    rows.append(["insitu's lead over the best peer", *leads])
    weights, shares = product_bytes(folder), []
    for prompt, figures in results.items():
        step = weights + (prompt + options.new_tokens // 2) * CACHE_BYTES_PER_TOKEN
        shares += ["", f"{step * figures['insitu']['decode'] / 1e9 / bandwidth:.0%}", ""]
    rows.append(["insitu's share of the bandwidth", *shares])
    print("".join(f"\n| {' | '.join(row)} |" for row in rows), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    peers = [engine for engine in ENGINES if engine != "insitu"]
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers)
    parser.add_argument("--prompts", nargs="+", type=int, default=[128, 2000])
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--models", type=Path, default=CACHE / "language")
    options = parser.parse_args()

    bandwidth = memory_bandwidth(options.threads)
    print(f"{options.threads} threads read memory at {bandwidth:.1f} GB/s. Speeds are in tokens/s.")
    for form in options.forms:
        report(form, options, bandwidth)


if __name__ == "__main__":
    main()
