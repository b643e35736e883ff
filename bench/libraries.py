"""Runs libraries unmodified on ONNX Runtime and on insitu, and compares results and times.

"first" is the seconds from before a library's import to its first result, with insitu's disk cache
filled. "again" is the seconds of the same work once more. It fails if the results differ, or if
ONNX Runtime's native library was loaded under insitu.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np
from common import library_programs

ENGINES = {"ONNX Runtime": [], "insitu": ["-m", "insitu"]}
TOLERANCE = 1e-3


class Failure(Exception):
    pass


def run(name: str, engine: str) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile("r") as report:
        command = [sys.executable, *ENGINES[engine], library_programs.__file__, name, report.name]
        environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode != 0:
            raise Failure(f"it failed on {engine}:\n{done.stderr[-2000:]}")
        fields: dict[str, Any] = json.load(report)
    if fields["has_onnx_runtime"] != (engine != "insitu"):
        raise Failure(f"the run on {engine} had the wrong native library")
    return fields


def largest_difference(theirs: dict[str, Any], ours: dict[str, Any]) -> float:
    if ours["labels"] != theirs["labels"] or len(ours["numbers"]) != len(theirs["numbers"]):
        raise Failure(f"insitu gave {ours['labels']}, but ONNX Runtime {theirs['labels']}")
    difference = float(np.abs(np.subtract(ours["numbers"], theirs["numbers"])).max())
    if not difference <= TOLERANCE:
        raise Failure(f"the results differ by {difference:.2g}")
    return difference


def row(name: str, rounds: int) -> list[str]:
    # The first round downloads the models and fills the cache, so it is not timed.
    runs = [{engine: run(name, engine) for engine in ENGINES} for _ in range(1 + rounds)]
    difference = max(largest_difference(*pair.values()) for pair in runs)
    seconds = [
        statistics.median(pair[engine][time] for pair in runs[1:] or runs)
        for time in ("first", "again")
        for engine in ENGINES
    ]
    return [name, *(f"{s:.3f}" for s in seconds), f"{difference:.0e}"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    programs = library_programs.PROGRAMS
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(programs))
    parser.add_argument("--rounds", type=int, default=3, help="0 times the first round instead")
    options = parser.parse_args()
    if unknown := set(options.names) - set(programs):
        parser.error(f"unknown programs: {', '.join(sorted(unknown))}")
    times = [f"{time}, {engine}" for time in ("first", "again") for engine in ENGINES]
    print("|", " | ".join(["program", *times, "largest difference"]), "|")
    print("| --- " * 6 + "|")
    status = 0
    for name in options.names or programs:
        try:
            print("|", " | ".join(row(name, options.rounds)), "|", flush=True)
        except Failure as failure:
            print(f"{name}: {failure}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
