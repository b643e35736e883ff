"""Random networks, compiled once, give ONNX Runtime's results at several sizes and thread counts.

INSITU_NETWORKS=first:end chooses the seeds, and INSITU_NETWORKS_CPU a CPU as LLVM names it:

    INSITU_NETWORKS=0:1000 INSITU_NETWORKS_CPU=haswell python -m pytest tests/python/kernels/test_random_networks.py

A network that fails stays in the test's temporary folder, as network.onnx.
"""

import os

import numpy as np
import onnx
import pytest
from guarded_calls import GuardedModel
from random_networks import CALLS, Network

import insitu

SEEDS = range(*map(int, os.environ.get("INSITU_NETWORKS", "0:21").split(":")))
CPU = os.environ.get("INSITU_NETWORKS_CPU")
TOLERANCE = 2e-4  # As a share of an output's largest value.
MOST_SANITIZED_ELEMENTS = 50_000


@pytest.mark.parametrize("seed", SEEDS)
def test_a_network_matches_onnx_runtime(build_folder, tmp_path, seed):
    network = Network(seed)
    path = tmp_path / "network.onnx"
    onnx.save(network.model(), path)
    largest = max(x.size for arrays in network.values.values() for x in arrays)
    sanitize = seed % 2 == 0 and largest <= MOST_SANITIZED_ELEMENTS
    model = insitu.compile(path, threads=1 + seed % 3, cpu=CPU, poison=True, sanitize=sanitize)
    # What is loaded cannot compile again for other sizes.
    guarded = GuardedModel(model, build_folder, tmp_path)
    for call in range(CALLS):
        inputs, expected = network.call(call)
        loaded = insitu.load(tmp_path / "guarded.insitu", threads=(1, 2, 5)[(seed + call) % 3])
        for outputs in (model.run(inputs), loaded.run(inputs), guarded.run(inputs, call % 2)):
            for name, wanted in expected.items():
                assert outputs[name].shape == wanted.shape, path
                error = np.abs(outputs[name] - wanted).max() / np.abs(wanted).max()
                assert error <= TOLERANCE, f"{path}: {name} of call {call}"
    for file in tmp_path.iterdir():
        file.unlink()
