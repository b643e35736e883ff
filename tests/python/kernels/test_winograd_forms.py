"""Each place for Winograd's transformed weights gives the convolution, on seeded layers."""

import os
import random
import re

import numpy as np
import onnx
import pytest
from onnx_models import from_onnx_runtime, normal
from small_models import onnx_model

import insitu

SEEDS = range(int(os.environ.get("INSITU_WINOGRAD_SEEDS", "6")))
# The costs that leave one form, and what shows it in the tile programs.
FORMS = {
    "stored": ("weight_fetch_cost=1", r"in\d+: \w+\[(6, 6|4, 4), "),
    "in scratch": (
        "weight_fetch_cost=1000,weight_transform_cost=0.01",
        "for %0 < [46], %1 < [46],",
    ),
    "in registers": ("weight_fetch_cost=1,weight_transform_cost=1e5", "passes"),
}


def layers(pick, channels, shape):
    """Two convolutions, so that the transforms of one may become stages of the other."""
    nodes, weights = [], {}
    for i in range(2):
        pad = 1 if i == 0 else pick.choice([0, 1])
        nodes.append(("Conv", [f"x{i}", f"w{i}"], [f"c{i}"], {"pads": [pad] * 4}))
        nodes.append(("Relu", [f"c{i}"], [f"x{i + 1}"]))
        taps = normal(channels[i + 1], channels[i], 3, 3)
        weights[f"w{i}"] = taps / np.float32(np.sqrt(4 * channels[i]))
    return onnx_model(nodes, {"x0": ("float32", shape)}, ["x2"], weights)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_convolution(form, seed, command, monkeypatch, tmp_path):
    costs, mark = FORMS[form]
    monkeypatch.setenv("INSITU_COSTS", f"direct_product_factor=100,{costs}")
    pick = random.Random(seed)
    # Only weights that are too large to store are transformed at each call.
    widths = [16, 24, 37, 64] if form == "stored" else [272, 288, 301, 328]
    channels = [pick.choice(widths) for _ in range(3)]
    sides = range(21, 31) if form == "in scratch" else range(7, 18)
    sizes = [pick.choice([1, 1, 2, 3]), channels[0], pick.choice(sides), pick.choice(sides)]
    names = [pick.choice([size, name]) for size, name in zip(sizes, "nchw", strict=True)]
    model = layers(pick, channels, [names[0], channels[0], *names[2:]])
    onnx.save(model, tmp_path / "model.onnx")
    done = command("opt", tmp_path / "model.onnx", "--emit=tiles", "-v")
    assert re.search(mark, done.stdout)
    assert "unproved" not in done.stderr

    inputs = {"x0": normal(*sizes)}
    (expected,) = from_onnx_runtime(model, inputs)
    options = pick.choice([{}, {"reuse": False}, {"threads": 3}])
    got = insitu.compile(model, poison=True, **options).run(inputs)["x2"]
    np.testing.assert_allclose(got, expected, atol=1e-4)
