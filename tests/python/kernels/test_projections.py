"""Products that move ahead of resizes, concats and other products, beside ONNX Runtime."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import floats, from_onnx_runtime, normal, parse

import insitu

BUILDS = [{}, {"reuse": False}, {"sanitize": True}]


def model_of(inputs, nodes, outputs="y", **weights):
    model = parse(f"g ({inputs}) => ({outputs}) {{ {nodes} }}")
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


@pytest.fixture
def is_moved(command, tmp_path):
    def run(model):
        (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
        flags = ["--passes=simplify,project-first", "--emit=kernels"]
        return ".projected" in command("opt", tmp_path / "m.onnx", *flags).stdout

    return run


def assert_as_written(model, *calls, **options):
    program = insitu.compile(model, poison=True, **options)
    for inputs in calls:
        for got, want in zip(
            program.run(inputs).values(), from_onnx_runtime(model, inputs), strict=True
        ):
            np.testing.assert_allclose(got, want, 0, 2e-5 * np.abs(want).max())


@pytest.mark.parametrize("options", BUILDS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_pointwise_convolution_runs_before_an_enlargement(is_moved, mode, options):
    model = model_of(
        "float[n, 70, h, w] x",
        f'u = Resize<mode = "{mode}">(x, , scales)  c = Conv(u, k, b)  y = Relu(c)',
        scales=floats([1, 1, 2, 3]), k=normal(21, 70, 1, 1), b=normal(21),
    )  # fmt: skip
    assert is_moved(model)
    calls = [{"x": normal(*shape)} for shape in [(1, 70, 1, 1), (2, 70, 5, 9), (1, 70, 40, 33)]]
    assert_as_written(model, *calls, **options)


@pytest.mark.parametrize("options", BUILDS)
def test_each_part_of_a_concat_meets_its_own_weights(is_moved, options):
    model = model_of(
        "float[n, 24, 12, 10] fine, float[n, 40, 6, 5] coarse, float[n, 56, 3, 2] coarsest",
        """a = Conv(fine, ka, ba)  b = Conv(coarse, kb)
           bu = Resize<mode = "linear", axes = [2, 3]>(b, , , size)
           cu = Resize<mode = "nearest", axes = [2, 3]>(coarsest, , , size)
           all = Concat<axis = 1>(cu, a, bu)  y = Conv(all, k)""",
        ka=normal(64, 24, 1, 1), ba=normal(64), kb=normal(48, 40, 1, 1), k=normal(50, 168, 1, 1),
        size=np.array([12, 10]),
    )  # fmt: skip
    assert is_moved(model)
    shapes = {"fine": (24, 12, 10), "coarse": (40, 6, 5), "coarsest": (56, 3, 2)}
    calls = [{name: normal(n, *shape) for name, shape in shapes.items()} for n in (1, 3)]
    assert_as_written(model, *calls, **options)


def linear_chain(hidden, outputs="y", scale=1):
    return model_of(
        "float[rows, 40] x", "h = MatMul(x, u)  g = Add(h, b)  y = MatMul(g, v)", outputs,
        u=normal(40, hidden) * np.float32(scale), b=normal(hidden) * np.float32(scale),
        v=normal(hidden, 33) * np.float32(scale),
    )  # fmt: skip


def test_two_linear_layers_become_one():
    model = linear_chain(300)
    assert insitu.compile(model).explain({"rows": 1}).weight_bytes < 40 * 300 * 4 / 4
    assert_as_written(model, {"x": normal(1, 40)}, {"x": normal(77, 40)})


@pytest.mark.parametrize(
    "model", [linear_chain(8), linear_chain(300, "y, g")], ids=["low rank", "read twice"]
)
def test_layers_stay_apart_where_that_is_less_work(is_moved, model):
    assert not is_moved(model)


@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_weights_whose_product_float32_cannot_hold_stay_apart(scale):
    model = linear_chain(300, scale=scale)
    model.graph.initializer[1].CopyFrom(numpy_helper.from_array(np.zeros(300, np.float32), "b"))
    assert_as_written(model, {"x": normal(5, 40) / np.float32(scale)})


def test_a_table_does_not_grow_by_the_product_after_it(is_moved):
    model = model_of(
        "int64[n] ids", "e = Gather(table, ids)  y = MatMul(e, w)",
        table=normal(2000, 16), w=normal(16, 256),
    )  # fmt: skip
    assert not is_moved(model)


def test_a_nan_reaches_the_pixels_that_it_did():
    model = model_of(
        "float[1, 64, 9, 9] x", 'u = Resize<mode = "linear">(x, , scales)  y = Conv(u, k)',
        scales=floats([1, 1, 2, 2]), k=normal(16, 64, 1, 1),
    )  # fmt: skip
    x = normal(1, 64, 9, 9)
    x[0, 7, 4, 5] = np.nan
    got = insitu.compile(model).run({"x": x})["y"]
    np.testing.assert_allclose(got, from_onnx_runtime(model, {"x": x})[0], atol=1e-4)
