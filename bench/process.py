"""Measures each engine's whole process: its peak memory, and the time to its first result.

Every figure comes from a fresh Python that imports the engine, loads a model and calls it three
times. insitu runs twice: cold, with an empty cache, and then cached. It also reports what its calls
really added to the process, beside what `explain` predicted for them.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

MIB = 2**20
CALLS = 3
RUNS = ("cold", "cached", "onnxruntime")
Figures = dict[str, float]


def status_mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure_here(engine: str, folder: Path, threads: int) -> Figures:
    inputs = dict(np.load(folder / "inputs.npz"))
    start = time.perf_counter()
    # The stand-in has ONNX Runtime's interface, so both engines run the same lines.
    module = __import__(engine)
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = module.InferenceSession(str(folder / "model.onnx"), options)
    session.run(None, inputs)
    seconds = time.perf_counter() - start
    for _ in range(CALLS - 1):
        session.run(None, inputs)
    return {"seconds": seconds, "peak": status_mib("VmHWM")}


def measure_calls_here(folder: Path, threads: int) -> Figures:
    import insitu

    inputs = dict(np.load(folder / "inputs.npz"))
    model = insitu.compile(folder / "model.onnx", threads=threads)
    # The pages of libraries come in as they are first used, so only the others count.
    before = status_mib("RssAnon")
    Path("/proc/self/clear_refs").write_text("5")
    for _ in range(CALLS):
        model.run(inputs)
    added = status_mib("VmHWM") - status_mib("RssFile") - status_mib("RssShmem") - before
    return {"added": added, "predicted": model.explain(inputs=inputs).call_bytes / MIB}


def in_fresh_process(what: str, folder: Path, threads: int, cache: str) -> Figures:
    command = [sys.executable, __file__, f"--threads={threads}", "--here", what, str(folder)]
    settings = {"INSITU_CACHE": cache, "ORT_DISABLE_TELEMETRY": "1"}
    figures: Figures = json.loads(subprocess.check_output(command, env=os.environ | settings))
    return figures


def measure(folder: Path, threads: int, rounds: int) -> dict[str, Figures]:
    """Each figure is the median of the rounds, in which the engines take turns."""
    # Every engine finds the model's file in the page cache.
    (folder / "model.onnx").read_bytes()
    samples: dict[str, list[Figures]] = {run: [] for run in (*RUNS, "calls")}
    for number in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            for run in samples if number == 0 else RUNS:
                what = "insitu" if run in ("cold", "cached") else run
                samples[run].append(in_fresh_process(what, folder, threads, cache))
    return {
        run: {name: statistics.median(each[name] for each in taken) for name in taken[0]}
        for run, taken in samples.items()
    }


def print_means(rows: dict[str, dict[str, Figures]], title: str, figure: str) -> None:
    for run in RUNS[:2] if rows else ():
        ratios = [row[run][figure] / row["onnxruntime"][figure] for row in rows.values()]
        print(
            f"{title}, {run}, over ONNX Runtime's: a geometric mean of "
            f"{statistics.geometric_mean(ratios):.2f}, and at most {max(ratios):.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--zoo", type=Path)
    parser.add_argument("--trained", type=Path)
    parser.add_argument("--here", nargs=2, help=argparse.SUPPRESS)
    # `make bench` gives this program the flags of run.py too.
    parser.add_argument("--peers", nargs="+", help=argparse.SUPPRESS)
    for flag in ("--seconds", "--json"):
        parser.add_argument(flag, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        what, folder = options.here[0], Path(options.here[1])
        if what == "calls":
            print(json.dumps(measure_calls_here(folder, options.threads)))
        else:
            print(json.dumps(measure_here(what, folder, options.threads)))
        return

    # These import insitu, which a measured process must do by itself.
    import compileall

    import run
    from models import trained

    import insitu

    # pip does this for an installed package, as it has for ONNX Runtime.
    compileall.compile_dir(Path(insitu.__file__).parent, quiet=1)
    options.zoo = options.zoo or run.CACHE / "zoo" / "legacy"
    options.trained = options.trained or run.CACHE / "trained"
    titles = ["model", *(f"{name}, MiB" for name in RUNS), *(f"{name}, s" for name in RUNS)]
    titles += ["calls add, MiB", "predicted, MiB"]
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    rows = {}
    for name in options.names or [*run.ARENA_TARGETS, *trained.MODELS]:
        row = rows[name] = measure(run.model_folder(name, options), options.threads, options.rounds)
        cells = [name, *(f"{row[each]['peak']:.0f}" for each in RUNS)]
        cells += [f"{row[each]['seconds']:.2f}" for each in RUNS]
        cells += [f"{row['calls'][each]:.1f}" for each in ("added", "predicted")]
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
    print_means(rows, "peak memory", "peak")
    rows = {name: row for name, row in rows.items() if name in trained.MODELS}
    print_means(rows, "the trained models' first result", "seconds")


if __name__ == "__main__":
    main()
