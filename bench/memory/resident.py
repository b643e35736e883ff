"""Compares the anonymous memory that loading and calling an artifact adds with what was planned.

Each model is compiled, then measured in a fresh process. Export the models first with bench/run.py.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from decode import anonymous_bytes

import insitu

MIB = 2**20
ALLOWANCE = 2 * MIB


def measure(artifact: Path, folder: Path) -> bool:
    inputs = dict(np.load(folder / "inputs.npz"))
    before = anonymous_bytes()
    model = insitu.load(artifact, threads=2)
    model.run(inputs)
    outputs = model.run(inputs)
    added = anonymous_bytes() - before
    sizes = {
        size: extent
        for port in model.inputs
        for size, extent in zip(port.shape, inputs[port.name].shape, strict=True)
        if isinstance(size, str)
    }
    planned = int(model.explain(sizes).arena_bytes) + sum(y.nbytes for y in outputs.values())
    print(f"{folder.name}: added {added / MIB:.2f} MiB; arena and outputs are {planned / MIB:.2f}")
    return added <= planned + ALLOWANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each with model.onnx and inputs.npz")
    parser.add_argument("--artifact", type=Path, help="measure this one, in this process")
    options = parser.parse_args()
    if options.artifact:
        return int(not measure(options.artifact, options.folders[0]))
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        artifact = Path(scratch) / "model.insitu"
        for folder in options.folders:
            insitu.compile(folder / "model.onnx", threads=2, cache=False).save(artifact)
            command = [sys.executable, __file__, folder, "--artifact", artifact]
            failures += subprocess.run(command, check=False).returncode != 0
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
