"""Counts the requests that several threads get served by one model, at the default setting.

It is set beside the best split of the cores: each count of threads for a call, with as many callers
as then fit and with all of them. The settings take turns, and each row is its median round.
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common.engines import Arrays
from common.timing import SETTLE_SECONDS
from run import CACHE, model_folder

import insitu

LEAST_SHARE = 0.9


def requests_a_second(model: insitu.Model, inputs: Arrays, callers: int, seconds: float) -> float:
    time.sleep(SETTLE_SECONDS)
    start = time.perf_counter()

    def call_until_the_end(_: int) -> float:
        count = 0
        while time.perf_counter() < start + seconds:
            model.run(inputs)
            count += 1
        return count

    with ThreadPoolExecutor(callers) as pool:
        return sum(pool.map(call_until_the_end, range(callers))) / (time.perf_counter() - start)


def measure(name: str, options: argparse.Namespace) -> list[float]:
    """Prints a row for each count of callers, and gives the default's shares of the best."""
    folder = model_folder(name, options)
    inputs = dict(np.load(folder / "inputs.npz"))
    default = insitu.compile(folder / "model.onnx")
    cores = json.loads(default.explain().json())["threads"]
    counts = [threads for threads in range(1, cores + 1) if cores % threads == 0]
    models = {threads: insitu.compile(folder / "model.onnx", threads=threads) for threads in counts}
    shares = []
    for callers in options.callers:
        splits = {(threads, min(callers, cores // threads)) for threads in counts} | {(1, callers)}
        rounds = []
        for _ in range(options.rounds):
            ours = requests_a_second(default, inputs, callers, options.seconds)
            best, threads, admitted = max(
                (requests_a_second(models[threads], inputs, n, options.seconds), threads, n)
                for threads, n in splits
            )
            rounds.append((ours / best, ours, best, f"{admitted} x {threads}"))
        share, ours, best, split = sorted(rounds)[len(rounds) // 2]
        print(
            f"| {name} | {callers} | {ours:.0f} | {best:.0f} | {split} | {share:.2f} |", flush=True
        )
        shares.append(share)
    return shares


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", default=["minilm", "mobilenet_v2"])
    parser.add_argument("--callers", type=int, nargs="+", default=[2, 8])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.6, help="for each setting in each round")
    parser.add_argument("--zoo", type=Path, default=CACHE / "zoo" / "legacy")
    parser.add_argument("--trained", type=Path, default=CACHE / "trained")
    options = parser.parse_args()

    titles = ["model", "callers", "default", "best split", "callers x threads", "share"]
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    return int(
        min(share for name in options.names for share in measure(name, options)) < LEAST_SHARE
    )


if __name__ == "__main__":
    raise SystemExit(main())
