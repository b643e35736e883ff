"""`precision="int8"` and `"int16"`: products of float models, taken in integers."""

import platform
from pathlib import Path

import numpy as np
import pytest
from onnx_models import from_onnx_runtime, normal, one_node
from weighted_models import calls, distance, layers, with_weights

import insitu

HAS_AVX2 = platform.machine() == "x86_64" and "avx2" in Path("/proc/cpuinfo").read_text().split()
# An error under the first figure would mean that nothing was rounded.
ERRORS = {"int16": (1e-5, 5e-4), "int8": (1e-3, 2e-2)}
each_precision = pytest.mark.parametrize("precision", ERRORS)

PRODUCTS = {
    "matrices": ("MatMul", (2, 13, 70), (70, 51), {}),
    "odd depth": ("MatMul", (5, 33), (33, 24), {}),
    "one row": ("MatMul", (1, 64), (64, 80), {}),
    "few columns": ("MatMul", (40, 64), (64, 3), {}),
    "a batch of weights": ("MatMul", (3, 9, 32), (3, 32, 16), {}),
    "transposed": ("Gemm", (48, 7), (20, 48), {"transA": 1, "transB": 1}),
    "pointwise": ("Conv", (2, 24, 5, 7), (20, 24, 1, 1), {}),
    "padded": ("Conv", (1, 18, 9, 7), (20, 18, 3, 3), {"pads": [1] * 4}),
    "strided": ("Conv", (2, 16, 41), (24, 16, 3), {"strides": [2]}),
    "dilated": ("Conv", (1, 9, 12, 12), (16, 9, 3, 3), {"dilations": [2, 2], "pads": [2] * 4}),
    "grouped": ("Conv", (1, 32, 20), (48, 8, 5), {"group": 4, "pads": [2, 2]}),
    "upsampling": ("ConvTranspose", (1, 16, 6, 5), (16, 12, 2, 2), {"strides": [2, 2]}),
}


def product(x, w, operator="MatMul", **attributes):
    return one_node(operator, x, w, constants=(1,), **attributes)


def result(model, inputs, **options):
    return insitu.compile(model, poison=True, **options).run(inputs)["y0"]


@each_precision
@pytest.mark.parametrize("name", PRODUCTS)
def test_each_kind_of_product_is_near_float32(name, precision):
    operator, data, weights, attributes = PRODUCTS[name]
    model, inputs = product(normal(*data), normal(*weights), operator, **attributes)
    least, most = ERRORS[precision]
    got = result(model, inputs, precision=precision)
    assert least < distance(got, from_onnx_runtime(model, inputs)[0]) < most


@each_precision
@pytest.mark.parametrize("options", [{"opt_level": 0}, {"reuse": False}, {"sanitize": True}])
def test_the_precision_holds_with_other_options(precision, options):
    model, inputs = product(normal(1, 16, 9, 7), normal(20, 16, 3, 3), "Conv", pads=[1] * 4)
    least, most = ERRORS[precision]
    got = result(model, inputs, precision=precision, **options)
    assert least < distance(got, from_onnx_runtime(model, inputs)[0]) < most


@each_precision
@pytest.mark.skipif(not HAS_AVX2, reason="it plans for AVX2 and more")
@pytest.mark.parametrize("features", ["+avxvnni", "+dotprod"])
def test_other_instructions_give_the_same_sums(precision, features, monkeypatch):
    model, inputs = product(normal(13, 70), normal(70, 51))
    expected = insitu.interpret(model, inputs, precision=precision)["y0"]
    monkeypatch.setenv("INSITU_PLAN_FOR", features)
    assert distance(result(model, inputs, precision=precision, cpu="haswell"), expected) < 1e-5


@pytest.mark.parametrize(
    ("cpu", "precision", "instruction"),
    [
        ("znver3", "int16", "pmaddwd"),
        ("znver4", "int16", "vpdpwssd"),
        ("icelake-server", "int8", "vpdpbusd"),
    ],
)
def test_the_products_take_the_instruction_of_the_cpu(
    command, tmp_path, cpu, precision, instruction
):
    path = tmp_path / "m.onnx"
    path.write_bytes(product(normal(64, 96), normal(96, 128))[0].SerializeToString())
    flags = ["--target=x86_64-linux-gnu", f"--cpu={cpu}", f"--precision={precision}"]
    assert instruction in command("opt", path, "--emit=tiles", *flags).stdout


@each_precision
@pytest.mark.parametrize("depth", [2, 1000, 2**16, 2**16 + 2])
def test_no_sum_overflows(precision, depth):
    """Data that is parallel to the weights gives the largest sum that their norms allow."""
    signs = np.sign(normal(depth))
    rows = np.stack([np.ones(depth), -np.ones(depth), signs, np.eye(1, depth)[0]]).astype("f4")
    model, inputs = product(rows, np.tile(rows.T, 2))
    expected = rows @ np.tile(rows.T, 2)
    got = result(model, inputs, precision=precision)
    assert (abs(got - expected) <= 0.01 * abs(expected).max(1, keepdims=True)).all()


@each_precision
def test_a_row_depends_on_itself_alone_at_any_scale(precision):
    scales = np.float32([1, 1e-30, 1e30, 0, 1e-12, 1e20])[:, None]
    x, w = normal(6, 64) * scales, normal(64, 32)
    model = with_weights("g (float[n, 64] x) => (y) { y = MatMul(x, w) }", w=w)
    compiled = insitu.compile(model, precision=precision)
    together = compiled.run({"x": x})["y"]
    for row, got in zip(x, together, strict=True):
        np.testing.assert_array_equal(compiled.run({"x": row[None]})["y"][0], got)
        assert distance(got, row.astype("f8") @ w) < ERRORS[precision][1]


@each_precision
def test_calls_that_run_as_one_get_the_bits_that_they_get_alone(precision):
    model = insitu.compile(layers(2), precision=precision)
    batch = [calls(1, seed=rows, rows=rows)[0] for rows in (1, 7, 30)]
    for inputs, together in zip(batch, model.run_many(batch), strict=True):
        np.testing.assert_array_equal(together["y"], model.run(inputs)["y"])


@each_precision
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_nan_or_an_infinity_never_becomes_a_number(precision, bad):
    x, w = normal(9, 70), normal(70, 24)
    x[2, 0] = x[5, 69] = bad
    got = result(*product(x, w), precision=precision)
    assert np.isnan(got[[2, 5]]).all()
    assert np.isfinite(np.delete(got, [2, 5], 0)).all()

    image = normal(1, 8, 7, 7)
    image[0, 3, 1, 5] = bad
    model, inputs = product(image, normal(16, 8, 3, 3), "Conv", pads=[1] * 4)
    np.testing.assert_array_equal(
        np.isnan(result(model, inputs, precision=precision)),
        ~np.isfinite(from_onnx_runtime(model, inputs)[0]),
    )

    w[3, 4] = bad
    got = result(*product(normal(9, 70), w), precision=precision)
    assert (np.isfinite(got) == (np.arange(24) != 4)).all()


@pytest.mark.parametrize(("precision", "share"), [("int16", 0.52), ("int8", 0.27)])
def test_the_weights_shrink_and_explain_names_the_format(precision, share):
    w = normal(256, 128)
    plan = insitu.explain(product(normal(4, 256), w)[0], precision=precision)
    assert plan.weight_bytes <= share * w.nbytes
    assert [row.format for row in plan.products] == [precision]


@each_precision
def test_a_depthwise_convolution_stays_float32(precision):
    model, inputs = product(normal(1, 16, 9, 9), normal(16, 1, 3, 3), "Conv", group=16)
    np.testing.assert_array_equal(result(model, inputs, precision=precision), result(model, inputs))


def test_weights_cannot_be_rounded_twice():
    with pytest.raises(insitu.Error, match="rounds the weights itself"):
        insitu.compile(product(normal(4, 64), normal(64, 8))[0], precision="int8", weights="int4")
