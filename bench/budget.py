"""Times `max_error` on trained models, beside our own float32 and the peers' narrow formats.

The search gets 16 real samples. Each error is the largest on 8 other inputs, against ONNX Runtime's
float32 results, and each time is that of the first of them. ONNX Runtime runs the model as its own
dynamic quantisation writes it, and OpenVINO in the precision that is its default on this CPU.
"""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common.engines import Arrays, Engine, load_peers, onnx_runtime
from common.timing import median_milliseconds
from models import quantized, trained
from models.real_inputs import INPUTS
from run import CACHE
from sizes import exported

import insitu

SAMPLES, OTHERS = 16, 8
BUDGETS = [0.001, 0.01, 0.05]
FLOAT32, PEERS = "insitu float32", ["ONNX Runtime int8", "OpenVINO"]
FLAGS = set(Path("/proc/cpuinfo").read_text().split())


class Row(NamedTuple):
    model: str
    engine: str
    milliseconds: float
    speed_up: float
    error: float
    compile_seconds: float | None


def title(budget: float) -> str:
    return f"insitu within {budget:.1%}".replace(".0", "")


def model_path(name: str, options: argparse.Namespace) -> Path:
    if name not in trained.MODELS:
        return exported(options.zoo, name) / "model.onnx"
    path = Path(options.trained, name, "model.onnx")
    if not path.exists():
        trained.fetch(name, path.parent)
    return path


def peers_of(name: str, path: Path, threads: int, inputs: Arrays) -> dict[str, Engine]:
    # Without VNNI, ONNX Runtime's products saturate unless its weights have 7 bits.
    seven_bits = "avx2" in FLAGS and not FLAGS & {"avx512_vnni", "avx_vnni"}
    file = CACHE / "zoo" / "dynamic" / f"{name}.{7 if seven_bits else 8}.onnx"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        quantized.dynamic_products(path, file, seven_bits)
    default = "openvino bfloat16" if FLAGS & {"avx512_bf16", "amx_bf16"} else "openvino"
    engines = {}
    for peer, key, model in zip(PEERS, ["onnxruntime", default], [file, path], strict=True):
        if loaded := load_peers([key], model, threads, inputs):
            engines[peer] = loaded[key]
    return engines


def engine_of(model: insitu.Model) -> Engine:
    return lambda inputs: list(model.run(inputs).values())


def distance(have: list[np.ndarray], want: list[np.ndarray]) -> float:
    pairs = zip(have, want, strict=True)
    return max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs)


def measure(name: str, options: argparse.Namespace) -> list[Row]:
    path, threads = model_path(name, options), options.threads
    calls = INPUTS[name](SAMPLES + OTHERS)
    samples, others = calls[:SAMPLES], calls[SAMPLES:]
    expected = list(map(onnx_runtime(path, threads), others))
    engines, seconds = {}, {}
    for engine, budget in {FLOAT32: None, **{title(e): e for e in options.budgets}}.items():
        start = time.perf_counter()
        model = insitu.compile(
            path,
            threads=threads,
            max_error=budget,
            samples=samples if budget else None,
            cache=options.cache or False,
        )
        engines[engine], seconds[engine] = engine_of(model), time.perf_counter() - start
    engines |= peers_of(name, path, threads, others[0])
    rounds = [
        {key: median_milliseconds(run, others[0], options.seconds) for key, run in engines.items()}
        for _ in range(options.rounds)
    ]
    return [
        Row(
            name,
            engine,
            statistics.median(times[engine] for times in rounds),
            statistics.median(times[FLOAT32] / times[engine] for times in rounds),
            max(distance(run(inputs), want) for inputs, want in zip(others, expected, strict=True)),
            None if options.cache else seconds.get(engine),
        )
        for engine, run in engines.items()
    ]


def summarise(rows: list[Row], budget: float) -> bool:
    """Returns whether each error is at most 1.25 times the budget."""
    ours = [row for row in rows if row.engine == title(budget)]
    mean = statistics.geometric_mean(row.speed_up for row in ours)
    better = [
        f"{peer.engine} on {row.model}"
        for row in ours
        for peer in rows
        if peer.model == row.model and peer.engine in PEERS
        if peer.speed_up > row.speed_up and peer.error < row.error
    ]
    worst = max(row.error for row in ours) / budget
    print(
        f"{title(budget)}: {mean:.2f} times float32 as a geometric mean, with at most {worst:.2f} "
        f"of that error. Both faster and nearer: {', '.join(better) or 'no peer'}."
    )
    return worst <= 1.25


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", default=list(INPUTS))
    parser.add_argument("--budgets", type=float, nargs="+", default=BUDGETS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each engine in each round")
    parser.add_argument("--zoo", type=Path, default=CACHE / "zoo" / "sized")
    parser.add_argument("--trained", type=Path, default=CACHE / "trained")
    parser.add_argument(
        "--cache", help="a folder that keeps the searches, which are then not timed"
    )
    parser.add_argument("--json", type=Path, help="write the rows here, for budget_chart.py")
    options = parser.parse_args()

    print(f"| model | engine | ms | speed-up | error | compile, s |\n|{' --- |' * 6}")
    rows = []
    for name in options.names:
        for row in measure(name, options):
            cells = [name, row.engine, f"{row.milliseconds:.3g}", f"{row.speed_up:.2f}"]
            cells += [
                f"{row.error:.2g}",
                f"{row.compile_seconds:.0f}" if row.compile_seconds else "",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
            rows.append(row)
    if options.json:
        options.json.write_text(json.dumps([row._asdict() for row in rows]))
    print()
    verdicts = [summarise(rows, budget) for budget in options.budgets]
    return int(not all(verdicts))


if __name__ == "__main__":
    raise SystemExit(main())
