"""Simulates each model on 2 to 64 cores, and holds the result for 2 against the real time.

`time_tiles` times each tile of a call on one core, and `scale/replay.py` deals those tiles to more
cores as the pool would. A launch's cost and a core's bandwidth are measured here.
"""

import argparse
import json
import math
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from run import ARENA_TARGETS, CACHE, COMMAND, HERE, model_folder
from scale.replay import Machine, call_seconds

CORES = [2, 4, 8, 16, 32, 64]
MOST_ERROR = 0.15


def core_bandwidth() -> float:
    """What each of two cores reads from memory while both do, in GB/s."""
    with tempfile.TemporaryDirectory() as folder:
        program, source = Path(folder, "bandwidth"), HERE / "hardware" / "bandwidth.cpp"
        flags = ["-std=c++20", "-O2", "-march=native", "-pthread"]
        subprocess.run(["c++", *flags, source, "-o", program], check=True)
        return float(subprocess.check_output([program, "2"])) / 2


def record_of(name: str, options: argparse.Namespace) -> Any:
    folder = model_folder(name, options)
    files = [folder / "model.onnx", folder / "inputs.npz"]
    timer = COMMAND.with_name("time_tiles")
    return json.loads(subprocess.check_output([timer, *files, str(options.rounds)]))


def simulate(record: Any, options: argparse.Namespace) -> dict[int, float]:
    """The seconds of a call, by the count of cores."""
    costs = record["seconds_of_launch"], options.core_bandwidth * 1e9, options.bandwidth * 1e9
    return {cores: call_seconds(record, Machine(cores, *costs)) for cores in [1, *CORES]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", default=[*ARENA_TARGETS])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--bandwidth", type=float, default=160, help="of all cores, in GB/s")
    parser.add_argument("--core-bandwidth", type=float, help="in GB/s; by default it is measured")
    parser.add_argument("--zoo", type=Path, default=CACHE / "zoo" / "legacy")
    parser.add_argument("--trained", type=Path, default=CACHE / "trained")
    options = parser.parse_args()
    options.core_bandwidth = options.core_bandwidth or core_bandwidth()

    print(f"{options.core_bandwidth:.1f} GB/s for each core, up to {options.bandwidth:g}\n")
    titles = ["model", "1 core, ms", *map(str, CORES), "simulated / real on 2"]
    print(f"| {' | '.join(titles)} |\n|{' --- |' * len(titles)}")
    ratios = []
    for name in options.names:
        record = record_of(name, options)
        seconds = simulate(record, options)
        ratios.append(seconds[2] / record["seconds_on_two"])
        speed_ups = (f"{seconds[1] / seconds[cores]:.1f}" for cores in CORES)
        cells = [name, f"{1e3 * seconds[1]:.3g}", *speed_ups, f"{ratios[-1]:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    return int(not all(math.isclose(ratio, 1, abs_tol=MOST_ERROR) for ratio in ratios))


if __name__ == "__main__":
    raise SystemExit(main())
