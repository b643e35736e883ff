"""Compares insitu with ONNX Runtime, and with PyTorch's saved outputs, on exported models.

A FOLDER holds model.onnx, inputs.npz and perhaps expected.npz. A model with symbolic sizes also
runs at a second size from the same compile, and a language model decodes 20 greedy tokens.
"""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import insitu

Arrays = dict[str, NDArray[np.generic]]
Run = Callable[[Arrays], Arrays]
TOLERANCE = 2e-4
GREEDY_TOKENS = 20


def relative_error(results: Arrays, expected: Arrays) -> float:
    """The largest difference in any output, as a share of that output's largest value."""
    errors = []
    for name, wanted in expected.items():
        if results[name].shape != wanted.shape:
            return float("inf")
        exact = wanted.astype(np.float64)
        difference = np.abs(results[name].astype(np.float64) - exact).max(initial=0)
        errors.append(difference / np.abs(exact).max(initial=1e-30))
    return float(np.max(errors))


def at_second_size(model: insitu.Model, inputs: Arrays) -> Arrays:
    """Grows each symbolic dimension by one amount, so that sizes that differ by 1 still do."""
    grown = {}
    for port in model.inputs:
        growth = [(0, 0 if isinstance(size, int) else 2) for size in port.shape]
        grown[port.name] = np.pad(inputs[port.name], growth, "wrap")
    return grown


def greedy_tokens(run: Run, inputs: Arrays, name: str) -> list[int]:
    tokens = inputs[name]
    for _ in range(GREEDY_TOKENS):
        logits = run(inputs | {name: tokens})["logits"]
        tokens = np.concatenate([tokens, logits[:, -1:].argmax(-1)], axis=1)
    return [int(token) for token in tokens[0, -GREEDY_TOKENS:]]


def check(folder: Path, opt_level: int) -> bool:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    inputs = dict(np.load(folder / "inputs.npz"))
    start = time.process_time()
    model = insitu.compile(folder / "model.onnx", cache=False, opt_level=opt_level)
    report = [f"compiled in {time.process_time() - start:.1f} CPU-s"]
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(folder / "model.onnx", settings)

    def peer(given: Arrays) -> Arrays:
        return dict(zip(model.output_names, session.run(model.output_names, given), strict=True))

    if (folder / "expected.npz").exists():
        errors = {
            "PyTorch": relative_error(model.run(inputs), dict(np.load(folder / "expected.npz")))
        }
    else:
        errors = {"ONNX Runtime": relative_error(model.run(inputs), peer(inputs))}
    if any(isinstance(size, str) for port in model.inputs for size in port.shape):
        grown = at_second_size(model, inputs)
        errors["second size"] = relative_error(model.run(grown), peer(grown))
    report += [f"{name} {error:.1e}" for name, error in errors.items()]
    right = all(error <= TOLERANCE for error in errors.values())
    if model.input_names == ["input_ids"] and model.output_names == ["logits"]:
        ours, theirs = (greedy_tokens(run, inputs, "input_ids") for run in (model.run, peer))
        report.append(f"{GREEDY_TOKENS} greedy tokens {'match' if ours == theirs else 'differ'}")
        right = right and ours == theirs
    print(f"{'ok  ' if right else 'FAIL'} {folder}: {', '.join(report)}", flush=True)
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("-O", dest="opt_level", type=int, default=2, help="0 turns fusion off")
    arguments = parser.parse_args()
    failures = 0
    for folder in arguments.folders:
        try:
            failures += not check(folder, arguments.opt_level)
        except insitu.Error as error:
            failures += 1
            print(f"FAIL {folder}: {error}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
