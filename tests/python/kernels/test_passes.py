"""Rewrites that small random networks seldom reach. Each must happen, and change no result."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import normal, parse

import insitu


def model_of(nodes, shape, extra="", **weights):
    model = parse(f"g (float{list(shape)} x) => (y) <{extra}> {{ {nodes} }}".replace("'", ""))
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def made_values(model, x):
    """The names in the optimised plan, once its results have matched the interpreter's."""
    expected = insitu.interpret(model, {"x": x})["y"]
    program = insitu.compile(model, threads=2, poison=True)
    scale = np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(program.run({"x": x})["y"], expected, 0, 2e-5 * scale)
    return " ".join(program.explain().values)


def kernels_after(command, tmp_path, model, passes):
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    return command("opt", tmp_path / "m.onnx", f"--passes={passes}", "--emit=kernels").stdout


@pytest.mark.parametrize(
    ("attributes", "size", "taps", "parts"),
    [
        ("dilations = [4, 4], pads = [4, 4, 4, 4]", (7, 9), (3, 3), 9),
        ("dilations = [12, 12], pads = [12, 12, 12, 12]", (7, 9), (3, 3), 1),
        ("dilations = [5, 3], pads = [6, 1, 2, 7], strides = [2, 3]", (7, 5), (3, 3), 4),
        ("pads = [1, 1, 1, 1]", (1, 1), (3, 3), 1),
        ("pads = [1, 1, 1, 1, 1, 1]", (2, 11, 10), (3, 3, 3), 3),
        ("dilations = [9], pads = [18, 0]", (20,), (3,), 3),
    ],
)
def test_taps_skip_wide_padding(command, tmp_path, attributes, size, taps, parts):
    nodes = f"c = Conv<{attributes}>(x, w)  y = Relu(c)"
    model = model_of(nodes, ("n", 64, *size), w=normal(24, 64, *taps))
    made_values(model, normal(2, 64, *size))
    assert (
        kernels_after(command, tmp_path, model, "simplify,skip-padding").count("reduce_") == parts
    )


def test_padding_still_meets_an_infinite_weight():
    w = normal(8, 64, 3, 3)
    w[0, 0, 0, 0] = np.inf
    model = model_of("y = Conv<dilations = [9, 9], pads = [9, 9, 9, 9]>(x, w)", (1, 64, 4, 4), w=w)
    y = insitu.compile(model).run({"x": normal(1, 64, 4, 4)})["y"]
    assert np.isnan(y[0, 0]).all() and np.isfinite(y[0, 1:]).all()


@pytest.mark.parametrize("shape", [(1, 32, 50, 44), ("n", 32, "h", "w")])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = GlobalAveragePool(c)",
        "y = ReduceMax(c)",
        "y = GroupNormalization<num_groups = 8>(c, gain, gain)",
        "r = Reshape(c, whole)  y = ReduceSumSquare(r, last)",
    ],
)
def test_a_long_reduction_is_split(command, tmp_path, nodes, shape):
    constants = "int64[3] whole = {0, 1, -1}, int64[1] last = {2}"
    weights = {"k": normal(32, 32, 1, 1), "gain": normal(32)}
    model = model_of(f"c = Conv(x, k)  {nodes}", shape, constants, **weights)
    made_values(model, normal(1, 32, 50, 44) if shape[0] == 1 else normal(3, 32, 7, 5))
    assert ".partial" in kernels_after(command, tmp_path, model, "simplify,layout,split-reductions")


@pytest.mark.parametrize("count", [70_000, 65_537])
def test_a_sum_of_one_long_axis(count):
    names = made_values(model_of("y = ReduceSum(x)", (count,)), np.abs(normal(count)))
    assert (".partial" in names) == (count == 70_000)


def test_a_window_reads_a_copy_of_a_reflection(command, tmp_path):
    nodes = 'p = Pad<mode = "reflect">(x, pads)  y = Conv(p, w)'
    pads = "int64[8] pads = {0, 0, 2, 2, 0, 0, 2, 2}"
    model = model_of(nodes, (1, 16, 9, 11), pads, w=normal(16, 16, 5, 5))
    made_values(model, normal(1, 16, 9, 11))
    assert kernels_after(command, tmp_path, model, "simplify").count("kernel(") == 2


def test_a_filter_whose_typical_size_exceeds_the_data():
    model = insitu.compile(
        parse("g (float[3,8,3,3] x, float[6,8,q,1] w) => (y) { y = Conv(x, w) }")
    )
    x, w = normal(3, 8, 3, 3), normal(6, 8, 3, 1)
    y = model.run({"x": x, "w": w})["y"]
    np.testing.assert_allclose(y[:, :, 0], np.einsum("nchw,och->now", x, w[..., 0]), atol=1e-5)


def test_a_product_of_two_weights_is_folded():
    a, b, x = normal(300, 400), normal(400, 350), normal(350)
    model = model_of("c = MatMul(a, b)  y = Add(c, x)", (350,), a=a, b=b)
    program = insitu.compile(model)
    np.testing.assert_allclose(program.run({"x": x})["y"], a @ b + x, atol=1e-3)
    assert program.explain().weight_bytes == 300 * 350 * 4


@pytest.mark.parametrize(("depth", "columns"), [(96, 24), (99, 72), (130, 2051)])
@pytest.mark.parametrize("rows", [1, 7, 33])
def test_wide_panels_and_long_trips_have_tails(rows, depth, columns):
    w, x = normal(depth, columns), normal(2, rows, depth)
    model = insitu.compile(model_of("y = MatMul(x, w)", ("n", "m", depth), w=w), poison=True)
    np.testing.assert_allclose(model.run({"x": x})["y"], x @ w, atol=1e-4)


def test_the_kernel_at_the_peak_of_memory_takes_smaller_tiles():
    nodes = """r = Relu(x)  a = Conv(r, u)  b = Conv<pads = [1, 1, 1, 1]>(a, v)
        c = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(b)  d = Conv(c, w)
        e = GlobalAveragePool(d)  f = Flatten(e)  y = MatMul(f, head)"""
    weights = {"u": normal(256, 8, 1, 1), "v": normal(128, 256, 3, 3), "w": normal(256, 128, 1, 1)}
    model = model_of(nodes, (1, 8, 48, 48), head=normal(256, 8192), **weights)
    for cpu in ("icelake-server", "znver4"):
        # The fastest tiles would need over 3.5 MiB.
        plan = insitu.explain(model, threads=2, cpu=cpu)
        assert plan.arena_bytes < 3 << 20
    x = normal(1, 8, 48, 48)
    expected = insitu.compile(model, opt_level=0).run({"x": x})["y"]
    got = insitu.compile(model, threads=2, poison=True).run({"x": x})["y"]
    np.testing.assert_allclose(got, expected, 0, 1e-4 * np.abs(expected).max())
