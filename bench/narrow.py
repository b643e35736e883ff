"""Times quantised files, and float32 ones with `precision="bfloat16"`, beside the peers.

An error is the first output's root mean square distance from the float32 model's, as a share of
that output. A name such as minilm.q4 is a model of the zoo and a format of quantized.py, and one
such as minilm.bfloat16 is its float32 file.
"""

import argparse
import json
import re
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common.engines import FLOAT32_PEERS, Arrays, Engine, load_peers
from common.timing import race, speed_up, time_cells
from hardware.peaks import INSTRUCTIONS, peak_of
from models import quantized
from run import ARENA_TARGETS, CACHE, COMMAND, model_folder

import insitu

BFLOAT16 = "bfloat16"


@dataclass
class Product:
    name: str
    instruction: str
    seconds: float
    share_of_peak: float


def products_of(folder: Path, precision: str, threads: int) -> list[Product]:
    """The kernels that multiply, each with its quickest instruction."""
    flags: list[str | Path] = [folder / "model.onnx", "--inputs", folder / "inputs.npz"]
    flags += [f"--precision={precision}", f"--threads={threads}"]
    tiles = subprocess.check_output([COMMAND, "opt", *flags, "--emit=tiles"], text=True)
    _, *parts = re.split(r"^(\S+) = kernel", tiles, flags=re.MULTILINE)
    texts = dict(zip(parts[::2], parts[1::2], strict=True))
    report = json.loads(subprocess.check_output([COMMAND, "bench", *flags, "--profile", "--json"]))
    products = []
    for kernel in report["kernels"]:
        if used := [each for each in INSTRUCTIONS if f", {each}" in texts.get(kernel["name"], "")]:
            best = max(used, key=lambda each: INSTRUCTIONS[each][0])
            share = kernel["flops"] / kernel["seconds"] / 1e9 / peak_of(best, threads)
            products.append(Product(kernel["name"], best, kernel["seconds"], share))
    return products


def share_cell(products: list[Product]) -> str:
    """Each instruction's share of its peak, over the time of the kernels that use it."""
    cells = []
    for instruction in INSTRUCTIONS:
        if own := [each for each in products if each.instruction == instruction]:
            shares, seconds = zip(
                *((each.share_of_peak, each.seconds) for each in own), strict=True
            )
            cells.append(f"{instruction} {np.average(shares, weights=seconds):.0%}")
    return ", ".join(cells)


def distance(engine: Engine, inputs: Arrays, folder: Path) -> float:
    want = next(iter(np.load(folder / "expected.npz").values()))
    return float(np.linalg.norm(engine(inputs)[0] - want) / np.linalg.norm(want))


def measure(name: str, peers: list[str], options: argparse.Namespace) -> float:
    """Prints the model's row, and gives its speed-up."""
    original, form = name.split(".")
    folder = model_folder(original, options)
    if form != BFLOAT16:
        source, folder = folder, options.quantized / name
        if not (folder / "expected.npz").exists():
            quantized.make(source, form, folder)
    path = folder / "model.onnx"
    precision = BFLOAT16 if form == BFLOAT16 else "float32"
    model = insitu.compile(path, threads=options.threads, precision=precision, cache=False)
    inputs = dict(np.load(folder / "inputs.npz"))
    engines: dict[str, Engine] = {"insitu": lambda inputs: list(model.run(inputs).values())}
    engines |= load_peers(peers, path, options.threads, inputs)
    times = race(engines, inputs, options.rounds, options.seconds)
    products = products_of(folder, precision, options.threads)
    cells = [
        name,
        *time_cells(times, peers),
        share_cell(products),
        f"{model.explain().weight_bytes / path.stat().st_size:.2f}",
        " / ".join(f"{distance(engine, inputs, folder):.3g}" for engine in engines.values()),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    for each in products if options.products else []:
        print(f"  {each.seconds * 1e3:8.3f} ms {each.share_of_peak:4.0%} of {each.instruction}: "
              f"{each.name}")  # fmt: skip
    return speed_up(times)


def table(names: list[str], peers: list[str], options: argparse.Namespace) -> None:
    titles = ["model", *(f"{name}, ms" for name in ["insitu", *peers]), "speed-up"]
    titles += ["products, of peak", "weights, of the file", "errors"]
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    mean = statistics.geometric_mean([measure(name, peers, options) for name in names])
    print(f"\ngeometric mean over {len(names)} models: {mean:.2f}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    every_model = list(quantized.MODELS)
    if {"avx512_bf16", "bf16"} & set(Path("/proc/cpuinfo").read_text().split()):
        every_model += [f"{name}.{BFLOAT16}" for name in ARENA_TARGETS]
    parser.add_argument("names", nargs="*", metavar="MODEL.FORMAT", default=every_model)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each engine in each round")
    parser.add_argument("--products", action="store_true", help="list each product of each model")
    parser.add_argument("--zoo", type=Path, default=CACHE / "zoo" / "legacy")
    parser.add_argument("--quantized", type=Path, default=CACHE / "zoo" / "quantized")
    options = parser.parse_args()
    rounded = [name for name in options.names if name.endswith(BFLOAT16)]
    if files := [name for name in options.names if name not in rounded]:
        table(files, FLOAT32_PEERS, options)
    if rounded:
        table(rounded, ["openvino bfloat16"], options)


if __name__ == "__main__":
    main()
