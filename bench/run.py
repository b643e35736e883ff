"""Times insitu beside ONNX Runtime and OpenVINO, in interleaved rounds.

Models that are not yet in the zoo folder are exported first, which needs PyTorch, and trained
ones are downloaded. Each row's times are those of the round whose speed-up is the median.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import time
import timeit
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from common.engines import FLOAT32_PEERS, PEERS, Arrays, Engine, load_peers, relative_error
from common.timing import race, speed_up, time_cells
from hardware.peaks import peak_of
from models import trained

import insitu

HERE = Path(__file__).parent
COMMAND = HERE.parent / "build" / "bin" / "insitu"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "insitu"
TOLERANCE = 2e-4
# The OCR detector's last sigmoid magnifies the rounding of both engines.
TOLERANCE_BESIDE_PEER = 1e-3
# Each model's target for its arena, in MiB at two threads.
ARENA_TARGETS = {
    "resnet18": 2, "resnet50": 4, "mobilenet_v2": 1, "densenet121": 4.5, "unet": 12, "vit_b16": 3,
    "minilm": 0.9, "gpt2_prefill": 0.8, "gpt2_decode": 0.1, "whisper_tiny_encoder": 8,
}  # fmt: skip
UNTUNED = ["efficientnet_b0", "convnext_tiny", "googlenet", "llama_prefill"]
OTHER_SIZES = {"minilm": [(1, 7), (1, 509), (8, 128)]}


@dataclass
class Row:
    name: str
    milliseconds: dict[str, float]
    ratio: float
    error: float
    gflops: float | None
    compile_seconds: float
    arena_mib: float


def call_overhead() -> str:
    """A call of the two-views program does next to nothing else."""
    program = HERE.parent / "examples" / "two_views.relax"
    report = json.loads(
        subprocess.check_output([COMMAND, "bench", program, "--json", "--seconds=0.5"])
    )
    model = insitu.compile(program)
    inputs = {"x": np.ones(4, np.float32)}
    python = min(timeit.repeat(lambda: model.run(inputs), number=10_000)) / 10_000
    native = report["median_seconds"]
    return f"a call takes {native * 1e6:.2f} µs in C++ and {python * 1e6:.1f} µs from Python"


def model_flops(folder: Path) -> float:
    """The model's own arithmetic, as a build with direct convolutions counts it."""
    counted = folder / "flops.txt"
    if not counted.exists():
        files: list[str | Path] = [folder / "model.onnx", "--inputs", folder / "inputs.npz"]
        flags = ["--no-winograd", "--profile", "--json", "--repeat=1"]
        report = json.loads(subprocess.check_output([COMMAND, "bench", *files, *flags]))
        counted.write_text(str(sum(kernel["flops"] for kernel in report["kernels"])))
    return float(counted.read_text())


def token_inputs(batch: int, length: int) -> Arrays:
    ids = np.random.default_rng(0).integers(0, 30000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids % 2}


def symbolic_sizes(model: insitu.Model, inputs: Arrays) -> dict[str, int]:
    return {
        size: extent
        for port in model.inputs
        for size, extent in zip(port.shape, inputs[port.name].shape, strict=True)
        if isinstance(size, str)
    }


def arena_mib(model: insitu.Model, path: Path, inputs: Arrays, threads: int) -> float:
    """A decoder's arena is that of a step whose cache is carried."""
    sizes = symbolic_sizes(model, inputs)
    carry = {name: name.replace("past", "present") for name in inputs if name.startswith("past_")}
    if carry:
        plan = insitu.explain(path, sizes, carry=carry, max_dims={"past": 1024}, threads=threads)
    else:
        plan = model.explain(sizes)
    return float(plan.arena_bytes) / 2**20


def model_folder(name: str, options: argparse.Namespace) -> Path:
    if name in trained.MODELS:
        folder = Path(options.trained, name)
        if not (folder / "expected.npz").exists():
            trained.fetch(name, folder)
    else:
        folder = Path(options.zoo, name)
        if not (folder / "model.onnx").exists():
            subprocess.run(
                [HERE / "models" / "export.sh", "--legacy", options.zoo, name], check=True
            )
    return folder


def measure(name: str, options: argparse.Namespace) -> Iterator[Row]:
    folder = model_folder(name, options)
    path = folder / "model.onnx"
    flops = model_flops(folder)
    start = time.perf_counter()
    model = insitu.compile(path, threads=options.threads, cache=False)
    compile_seconds = time.perf_counter() - start
    engines: dict[str, Engine] = {"insitu": lambda inputs: list(model.run(inputs).values())}
    cases = {name: dict(np.load(folder / "inputs.npz"))}
    engines |= load_peers(options.peers, path, options.threads, cases[name])
    cases |= {f"{name} {b}x{n}": token_inputs(b, n) for b, n in OTHER_SIZES.get(name, [])}
    for title, inputs in cases.items():
        exported = title == name
        if exported:
            want = list(np.load(folder / "expected.npz").values())
        else:
            want = engines[options.peers[0]](inputs)
        error = relative_error(engines["insitu"](inputs), want)
        times = race(engines, inputs, options.rounds, options.seconds)
        gflops = flops / times["insitu"] / 1e6 if exported else None
        arena = arena_mib(model, path, inputs, options.threads)
        yield Row(title, times, speed_up(times), error, gflops, compile_seconds, arena)


def is_right(row: Row) -> bool:
    """An ill-conditioned model must only give finite numbers of the right shape."""
    if row.name in trained.ILL_CONDITIONED:
        return math.isfinite(row.error)
    return row.error <= (TOLERANCE_BESIDE_PEER if row.name in trained.MODELS else TOLERANCE)


def cells(row: Row, peers: list[str], peak: float) -> list[str]:
    target = f" / {ARENA_TARGETS[row.name]}" if row.name in ARENA_TARGETS else ""
    return [
        row.name,
        *time_cells(row.milliseconds, peers),
        f"{row.gflops:.0f} ({row.gflops / peak:.0%})" if row.gflops else "",
        f"{row.compile_seconds:.1f}",
        f"{row.arena_mib:.2f}{target}",
        f"{row.error:.0e}",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    every_model = [*ARENA_TARGETS, *UNTUNED, *trained.MODELS]
    parser.add_argument("names", nargs="*", metavar="MODEL", default=every_model)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each engine in each round")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=FLOAT32_PEERS)
    parser.add_argument("--zoo", type=Path, default=CACHE / "zoo" / "legacy")
    parser.add_argument("--trained", type=Path, default=CACHE / "trained")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    options = parser.parse_args()

    peak = peak_of("vfmadd", options.threads)
    print(f"{options.threads} threads; the FMA peak is {peak:.0f} GFLOP/s; {call_overhead()}\n")
    titles = ["model", *(f"{name}, ms" for name in ["insitu", *options.peers]), "speed-up"]
    titles += ["GFLOP/s (of peak)", "compile, s", "arena / target, MiB", "error"]
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    rows = []
    for name in options.names:
        for row in measure(name, options):
            rows.append(row)
            print(f"| {' | '.join(cells(row, options.peers, peak))} |", flush=True)
    for title, group in {"exported": [*ARENA_TARGETS], "trained": [*trained.MODELS]}.items():
        if ratios := [row.ratio for row in rows if row.name in group]:
            mean = statistics.geometric_mean(ratios)
            print(f"\ngeometric mean over {len(ratios)} {title} models: {mean:.2f}")
    if options.json:
        options.json.write_text(json.dumps([asdict(row) for row in rows], indent=1))
    return int(not all(map(is_right, rows)))


if __name__ == "__main__":
    raise SystemExit(main())
