"""A NaN, an infinity or a huge value reaches only the outputs whose window holds it."""

import functools

import numpy as np
import pytest
from onnx_models import from_onnx_runtime, normal, one_node
from small_models import onnx_model

import insitu

MARKS = [np.nan, np.inf, -np.inf, 9.97e36, -3.4e38, 1e20, 1e6, -9999]
CHANNELS = 32


def filters(seed=0, channels=CHANNELS):
    weight = np.random.default_rng(seed).standard_normal((channels, channels, 3, 3)) / 17
    return np.float32(weight)


def convolve(x, weight):
    """In float64, with the sizes of the terms in each window, which bound the rounding."""
    padded = np.pad(np.float64(x), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    with np.errstate(invalid="ignore"):
        terms = (
            (windows, weight),
            (np.abs(windows), (weight != 0) * np.abs(weight).max((0, 2, 3), keepdims=True)),
        )
        return [np.tensordot(np.float64(b), a[0], ([1, 2, 3], [0, 3, 4]))[None] for a, b in terms]


def tiled(weight, shape, is_stored=True, **options):
    nodes = [("Conv", ["x", "weight"], ["y"], {"pads": [1] * 4})]
    source = onnx_model(
        nodes, {"x": ("float32", [1, len(weight), *shape])}, ["y"], {"weight": weight}
    )
    model = insitu.compile(source, poison=True, **options)
    plan = model.explain()
    if is_stored:
        assert plan.weight_bytes > 1.5 * weight.nbytes, "it holds Winograd's form of the weights"
    else:
        assert plan.weight_bytes < 1.1 * weight.nbytes
        direct = insitu.explain(source, winograd=False)
        assert plan.arena_bytes > direct.arena_bytes, "it transforms the weights at each call"
    return model


def assert_as_direct(model, x, weight, floor=1e-44):
    want, scale = convolve(x, weight)
    got = model.run({"x": x})["y"]
    fits = scale < np.finfo(np.float32).max
    np.testing.assert_array_less(np.abs(got[fits] - want[fits]), 3e-6 * scale[fits] + floor)
    np.testing.assert_array_equal(got[~np.isfinite(want)], want[~np.isfinite(want)])


@functools.cache
def models():
    """Whole tiles; tiles of 2 x 2; any size; and weights too large to be stored transformed."""
    small, large, huge = filters(), filters(channels=144), filters(channels=296)
    return [
        (tiled(small, (24, 24)), small, (24, 24)),
        (tiled(large, (9, 10)), large, (9, 10)),
        (tiled(small, ("h", "w")), small, (13, 23)),
        (tiled(huge, (7, 8), is_stored=False), huge, (7, 8)),
        (tiled(huge, ("h", "w"), is_stored=False), huge, (11, 15)),
    ]


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize("channels", [slice(None), 5], ids=["a pixel", "one channel"])
def test_a_marked_pixel_anywhere_in_its_tile(mark, channels):
    for model, weight, (height, width) in models():
        for row, column in [(0, 0), (1, 2), (3, 3), (4, 7), (2, 5), (height - 1, width - 1)]:
            x = normal(1, len(weight), height, width)
            x[0, channels, row, column] = mark
            assert_as_direct(model, x, weight)


@pytest.mark.parametrize("mark", [np.nan, 1e20, 0])
def test_a_region_of_marks(mark):
    model, weight, shape = models()[2]
    x = normal(1, CHANNELS, *shape)
    x[0, :, 3:, 6:17] = mark
    assert_as_direct(model, x, weight)


@pytest.mark.parametrize("scale", [1e-30, 1e-10, 1e10, 1e30])
def test_data_of_any_scale(scale):
    for model, weight, shape in models():
        assert_as_direct(model, normal(1, len(weight), *shape) * np.float32(scale), weight)


def test_a_mark_does_not_pass_through_a_tap_of_zero():
    weight = filters()
    weight[:, :, 1, 1:] = weight[:, :, 2] = 0
    x = normal(1, CHANNELS, 24, 24)
    x[0, :, 9, 10] = 1e20
    assert_as_direct(tiled(weight, (24, 24)), x, weight, floor=1e-5)


def test_a_channel_of_large_numbers_hides_no_mark_in_another():
    weight, x = filters(), normal(1, CHANNELS, 24, 24)
    weight[:, 0] *= 1e-6
    x[0, 0] *= 1e6
    x[0, 1, 9, 10] = 1e6
    assert_as_direct(tiled(weight, (24, 24)), x, weight)


@pytest.mark.parametrize("options", [{}, {"reuse": False}, {"sanitize": True}])
def test_a_chain_of_layers_spreads_a_mark_one_pixel_for_each(options):
    nodes = []
    for i in range(2):
        nodes.append(("Conv", [f"x{i}", f"w{i}"], [f"c{i}"], {"pads": [1] * 4}))
        nodes.append(("Relu", [f"c{i}"], [f"x{i + 1}"]))
    weights = {f"w{i}": filters(i) for i in range(2)}
    source = onnx_model(nodes, {"x0": ("float32", [1, CHANNELS, 70, "w"])}, ["x2"], weights)
    model = insitu.compile(source, poison=True, **options)
    x = normal(1, CHANNELS, 70, 10)
    clean = model.run({"x0": x})["x2"]
    x[0, :, 33, 4] = np.nan
    got = model.run({"x0": x})["x2"]
    assert np.isnan(got[0, :, 31:36, 2:7]).all()
    got[0, :, 31:36, 2:7] = clean[0, :, 31:36, 2:7]
    np.testing.assert_allclose(got, clean, atol=1e-4)


def test_an_infinite_weight_gives_infinities():
    weight = filters()
    weight[3, 4, 1, 1] = np.inf
    model, inputs = one_node("Conv", normal(1, CHANNELS, 24, 24), weight, constants=[1])
    assert np.isinf(insitu.compile(model).run(inputs)["y0"][0, 3]).all()


@pytest.mark.parametrize(
    ("size", "stride", "dilation"), [(3, 2, 1), (4, 2, 1), (2, 3, 1), (5, 3, 1), (3, 1, 2), (3, 2, 3), (3, 4, 2)]
)  # fmt: skip
@pytest.mark.parametrize("mark", [np.nan, np.inf])
def test_a_transposed_convolution_reaches_only_its_own_taps(size, stride, dilation, mark):
    x = normal(1, 2, 6, 7)
    x[0, 0, 3, 4] = mark
    model, inputs = one_node(
        "ConvTranspose", x, normal(2, 3, size, size), constants=[1], strides=[stride] * 2,
        dilations=[dilation] * 2, pads=[1, 0, 0, 1],
    )  # fmt: skip
    got = insitu.compile(model, poison=True).run(inputs)["y0"]
    np.testing.assert_allclose(got, from_onnx_runtime(model, inputs)[0], atol=1e-5)
