"""Random networks in each narrow format keep the results that they have with no pass at all.

INSITU_NETWORKS and INSITU_NETWORKS_CPU choose the seeds and a CPU, as in test_random_networks.py.
"""

import os
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static
from random_networks import CALLS, Network

import insitu

SEEDS = range(*map(int, os.environ.get("INSITU_NETWORKS", "10:22").split(":")))
CPU = os.environ.get("INSITU_NETWORKS_CPU")
BYTES = (QuantType.QUInt8, QuantType.QInt8)


def quantize(network, form, source, target):
    """Writes the file, and gives the options to compile it with."""
    if form == "dynamic":
        quantize_dynamic(source, target, ["Conv", "MatMul"], weight_type=network.pick(BYTES))
    elif form == "rounded":
        target.symlink_to(source)
        return network.pick([{"weights": "int8"}, {"weights": "int4"}, {"precision": "bfloat16"}])
    else:
        calls = (network.call(number)[0] for number in range(CALLS))
        data = network.pick(BYTES)
        quantize_static(
            source, target, SimpleNamespace(get_next=lambda: next(calls, None)), quant_format=form,
            per_channel=network.chance(0.5), reduce_range=network.chance(0.3),
            activation_type=data, weight_type=network.pick((data, QuantType.QInt8)),
        )  # fmt: skip
    return {}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_passes_add_little_to_the_rounding(tmp_path, seed):
    network = Network(seed)
    source, path = tmp_path / "network.onnx", tmp_path / "narrow.onnx"
    for node in network.nodes:
        while node.input[-1] == "":  # The quantiser takes an input that is left out for a tensor.
            del node.input[-1]
    onnx.save(network.model(), source)
    form = [QuantFormat.QDQ, QuantFormat.QOperator, "dynamic", "rounded"][seed % 4]
    try:
        options = quantize(network, form, source, path) | {"cpu": CPU, "threads": 1 + seed % 3}
    except (RuntimeError, ValueError) as error:
        pytest.skip(f"ONNX Runtime cannot quantise this network: {error}")
    plain = insitu.compile(path, opt_level=0, **options)
    model = insitu.compile(path, poison=True, **options)
    for call in range(CALLS):
        inputs, exact = network.call(call)
        results, expected = model.run(inputs), plain.run(inputs)
        for name, wanted in expected.items():
            # A tie that falls the other way starts a rounding of its own, as bfloat16 data does.
            rounding = np.linalg.norm(wanted - exact[name])
            least = 1e-2 if "precision" in options else 1e-4
            allowed = max(rounding, least * np.linalg.norm(wanted))
            assert np.linalg.norm(results[name] - wanted) <= allowed, f"{path}: {name}"
    for file in tmp_path.iterdir():
        file.unlink()
