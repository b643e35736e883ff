"""No rewrite overflows where the model does not, and no product meets a subnormal weight."""

import struct

import numpy as np
import pytest
from small_models import dense_layer, onnx_model

import insitu

RANDOM = np.random.default_rng(0)
LARGEST = np.finfo(np.float32).max
TINY = np.finfo(np.float32).tiny


@pytest.mark.parametrize("keys", [5, 4000])
@pytest.mark.parametrize("score", [0, -1e30, 1e30])
@pytest.mark.parametrize("fixed", [False, True])
def test_attention_averages_values_of_any_size(keys, score, fixed):
    nodes = [
        ("MatMul", ["q", "k"], ["scores"]),
        ("Softmax", ["scores"], ["shares"]),
        ("MatMul", ["shares", "v"], ["y"]),
    ]
    shapes = {"q": [9, 1], "k": [1, "keys"], "v": ["keys", 32]}
    source = onnx_model(nodes, {name: ("float32", s) for name, s in shapes.items()}, ["y"])
    model = insitu.compile(source, dims={"keys": keys} if fixed else None)
    fills = {"q": ((9, 1), 1), "k": ((1, keys), score), "v": ((keys, 32), LARGEST / 2)}
    got = model.run({name: np.full(*fill, np.float32) for name, fill in fills.items()})["y"]
    np.testing.assert_allclose(got, LARGEST / 2, rtol=1e-3)


def convolution(weight):
    nodes = [("Conv", ["x", "weight"], ["y"], {"pads": [1] * 4})]
    return onnx_model(nodes, {"x": ("float32", [1, 32, 24, 24])}, ["y"], {"weight": weight})


@pytest.mark.parametrize(("data", "weights"), [(LARGEST, 1e-3), (LARGEST / 300, 1)])
def test_winograd_overflows_no_sooner_than_a_direct_convolution(data, weights):
    source = convolution(np.float32(RANDOM.uniform(-1, 1, (32, 32, 3, 3)) * weights))
    x = {"x": np.float32(RANDOM.choice([-data, data], (1, 32, 24, 24)))}
    tiled, direct = insitu.compile(source), insitu.compile(source, winograd=False)
    assert tiled.explain().weight_bytes > direct.explain().weight_bytes
    want = direct.run(x)["y"]
    assert np.isfinite(want).all()
    np.testing.assert_allclose(tiled.run(x)["y"], want, atol=1e-4 * np.abs(want).max())


def subnormal_weights(model, folder):
    model.save(folder / "model.insitu")
    stored = (folder / "model.insitu").read_bytes()
    offset, size = struct.unpack_from("<QQ", stored, 32)
    weights = np.frombuffer(stored, np.float32, size // 4, offset)
    return np.count_nonzero((weights != 0) & (np.abs(weights) < TINY))


def decayed(*shape, scale=1e-40):
    weight = RANDOM.standard_normal(shape, np.float32)
    weight[::4] *= np.float32(scale)
    return weight


SCALED = [("Mul", ["w", "scale"], ["weight"]), ("MatMul", ["x", "weight"], ["y"])]
DECAYED = {
    "as the file has them": lambda: dense_layer(decayed(64, 40)),
    "too few columns to pack": lambda: dense_layer(decayed(64, 1)),
    "made by folding": lambda: onnx_model(
        SCALED,
        {"x": ("float32", [3, 64])},
        ["y"],
        {"w": decayed(64, 40, scale=1e-20), "scale": np.float32(1e-20)},
    ),
    "made by Winograd's transform": lambda: convolution(decayed(32, 32, 3, 3, scale=1e-37)),
}


@pytest.mark.parametrize("origin", DECAYED)
def test_a_subnormal_weight_of_a_product_counts_as_zero(origin, tmp_path):
    source = DECAYED[origin]()
    others = ["simplify", "fuse", "layout", "winograd", "pack"]
    assert subnormal_weights(insitu.compile(source, passes=others), tmp_path) > 0
    assert subnormal_weights(insitu.compile(source), tmp_path) == 0


def test_other_readers_of_a_weight_keep_its_subnormal_numbers():
    table = decayed(8, 16)
    nodes = [("MatMul", ["x", "table"], ["y"]), ("Gather", ["table", "ids"], ["rows"])]
    inputs = {"x": ("float32", [8, 8]), "ids": ("int64", [2])}
    model = insitu.compile(onnx_model(nodes, inputs, ["y", "rows"], {"table": table}))
    got = model.run({"x": np.eye(8, dtype=np.float32), "ids": np.array([0, 1])})
    np.testing.assert_array_equal(got["rows"], table[:2])
    np.testing.assert_array_equal(got["y"], np.where(np.abs(table) < TINY, 0, table))
