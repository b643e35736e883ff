"""No rewrite overflows where the model does not, and a subnormal weight counts without being slow."""

import platform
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


# Code for a level of x86 may run on a CPU that is slow on subnormal numbers.
SLOW_CPU = {"cpu": "x86-64-v2"} if platform.machine() == "x86_64" else None
on_x86 = pytest.mark.skipif(SLOW_CPU is None, reason="no other CPU is slow on subnormal numbers")
CPUS = [{}, *filter(None, [SLOW_CPU])]


@on_x86
@pytest.mark.parametrize("origin", DECAYED)
def test_no_product_meets_a_subnormal_weight_where_that_is_slow(origin, tmp_path):
    source = DECAYED[origin]()
    if "Winograd" not in origin:
        others = ["simplify", "fuse", "layout", "pack"]
        assert subnormal_weights(insitu.compile(source, passes=others), tmp_path) > 0
    assert subnormal_weights(insitu.compile(source, **SLOW_CPU), tmp_path) == 0


@pytest.mark.parametrize("options", CPUS, ids=str)
@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("data", [1, 1e20, 1e37])
def test_a_subnormal_weight_counts_beside_ordinary_ones(options, rows, data):
    weight = np.abs(decayed(64, 40))
    weight[:, ::3] = 1e-41
    # Half of the rows meet only the subnormal weights. The others' scaled sums may overflow.
    x = np.full((rows, 64), data / 64, np.float32)
    x[::2, np.arange(64) % 4 != 0] = 0
    got = insitu.compile(dense_layer(weight), **options).run({"x": x})["y"]
    np.testing.assert_allclose(got, np.float64(x) @ weight, rtol=1e-5, atol=1e-43)


@pytest.mark.parametrize("options", CPUS, ids=str)
@pytest.mark.parametrize(("groups", "size"), [(1, 3), (1, 1), (32, 3)])
def test_subnormal_filters_count(options, groups, size):
    weight = np.float32(RANDOM.uniform(1, 2, (32, 32 // groups, size, size)) * 1e-40)
    nodes = [("Conv", ["x", "weight"], ["y"], {"group": groups})]
    source = onnx_model(nodes, {"x": ("float32", [1, 32, 26, 26])}, ["y"], {"weight": weight})
    model = insitu.compile(source, **options)
    totals = np.float64(weight).sum((1, 2, 3))[None, :, None, None]
    for data in (1e8, 1e37):
        got = model.run({"x": np.full((1, 32, 26, 26), data, np.float32)})["y"]
        np.testing.assert_allclose(got, np.broadcast_to(totals * data, got.shape), rtol=1e-4)


@pytest.mark.parametrize("options", CPUS, ids=str)
def test_other_readers_of_a_weight_keep_its_subnormal_numbers(options):
    table = decayed(8, 16)
    nodes = [("MatMul", ["x", "table"], ["y"]), ("Gather", ["table", "ids"], ["rows"])]
    inputs = {"x": ("float32", [8, 8]), "ids": ("int64", [2])}
    model = insitu.compile(onnx_model(nodes, inputs, ["y", "rows"], {"table": table}), **options)
    got = model.run({"x": np.eye(8, dtype=np.float32), "ids": np.array([0, 1])})
    np.testing.assert_array_equal(got["rows"], table[:2])
    np.testing.assert_array_equal(got["y"], table)


@on_x86
def test_float16_converts_exactly_without_f16c():
    nodes = [("Cast", ["half"], ["wide"], {"to": 1}), ("Cast", ["real"], ["narrow"], {"to": 10})]
    nodes.append(("Cast", ["narrow"], ["back"], {"to": 1}))
    inputs = {"half": ("float16", ["n"]), "real": ("float32", ["m"])}
    model = insitu.compile(onnx_model(nodes, inputs, ["wide", "back"]), **SLOW_CPU)
    half = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    # Every float16, every tie between two, and the float32 numbers on both sides of those.
    steps = np.float32(half).view(np.uint32)[:, None] + np.uint32([0, 0xFFF, 0x1000, 0x1001])
    ties = (np.arange(2048, dtype=np.float32) + 0.5) * np.float32(2**-24)
    real = np.concatenate([steps.ravel().view(np.float32), ties, np.nextafter(ties, 1), [LARGEST]])
    got = model.run({"half": half, "real": real})
    with np.errstate(over="ignore", invalid="ignore"):
        for have, want in ((got["wide"], half), (got["back"], np.float16(real))):
            np.testing.assert_array_equal(have, np.float32(want))
            np.testing.assert_array_equal(np.signbit(have), np.signbit(want))
