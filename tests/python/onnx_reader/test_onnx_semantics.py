"""Corners of ONNX that compilers get wrong. The interpreter, generated code and the constant
folder must all give the right value."""

import math

import numpy as np
import pytest
from onnx_models import compiled, floats, folded, interpreted, one_node, parse

import insitu

NAN = float("nan")
LOWEST = np.iinfo(np.int64).min
HIGHEST = np.iinfo(np.int64).max


@pytest.fixture(params=[interpreted, compiled, folded])
def way(request):
    return request.param


@pytest.fixture
def run(way):
    return lambda *arguments, **attributes: way(*one_node(*arguments, **attributes))[0]


def test_nan_propagates_from_any_position(way):
    model = parse("""
        g (float[19,19] x, float[19,19] y) => (a, b, c, d, e, f, h)
        <float low = {-1}, float high = {1}, int64[1] axes = {1}> {
          a = Max(x, y)  b = Max(y, x)  c = Min(x, y)  d = Min(y, x)
          e = Relu(x)  f = Clip(x, low, high)  h = ReduceMax<keepdims = 0>(x, axes)
        }""")
    y = np.linspace(-2, 2, 361, dtype=np.float32).reshape(19, 19)
    x = np.where(np.eye(19, dtype=bool), np.float32(NAN), -y)
    high, low = np.maximum(x, y), np.minimum(x, y)
    expected = [high, high, low, low, np.maximum(x, 0), np.clip(x, -1, 1), x.max(1)]
    for result, wanted in zip(way(model, {"x": x, "y": y}), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


INDEXED = {
    "Gather": (lambda i: [[i]], [30]),
    "GatherElements": (lambda i: [[i]], [30]),
    "GatherND": (lambda i: [[[i]]], [30]),
    "ScatterElements": (lambda i: [[i], floats([7])], [10, 20, 7]),
    "ScatterND": (lambda i: [[[i]], floats([7])], [10, 20, 7]),
}


@pytest.mark.parametrize("operator", INDEXED)
def test_a_negative_index_counts_from_the_end(run, operator):
    operands, expected = INDEXED[operator]
    assert run(operator, floats([10, 20, 30]), *operands(-1)).tolist() == expected


@pytest.mark.parametrize("operator", INDEXED)
@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_is_an_error(run, operator, index):
    with pytest.raises(insitu.Error, match="range") as raised:
        run(operator, floats([10, 20, 30]), *INDEXED[operator][0](index))
    assert not isinstance(raised.value, insitu.InternalError)


SLICES = [
    (4, 1, -1, [4, 3, 2]),
    (4, LOWEST, -1, [4, 3, 2, 1, 0]),
    (HIGHEST, LOWEST, -2, [4, 2, 0]),
    (-9, LOWEST, -1, [0]),
    (LOWEST, HIGHEST, HIGHEST, [0]),
    (3, 1, 1, []),
]


@pytest.mark.parametrize(("start", "end", "step", "expected"), SLICES)
def test_slice(run, start, end, step, expected):
    assert run("Slice", np.arange(5), [start], [end], [0], [step]).tolist() == expected


@pytest.mark.parametrize(("start", "end", "step", "expected"), SLICES)
def test_slice_of_a_symbolic_size(start, end, step, expected):
    model = parse(f"""
        g (int64[n] x) => (y)
        <int64[1] a = {{{start}}}, int64[1] b = {{{end}}}, int64[1] c = {{{step}}}> {{
          y = Slice(x, a, b, "", c)
        }}""")
    assert interpreted(model, {"x": np.arange(5)})[0].tolist() == expected


def test_integer_division(way):
    model = parse("""
        g (int64[5] a, int64[5] b) => (floored, truncated, quotient) {
          floored = Mod(a, b)  truncated = Mod<fmod = 1>(a, b)  quotient = Div(a, b)
        }""")
    big = 2**53 + 1
    inputs = {"a": np.array([-7, -7, 3 * big + 2, 5, LOWEST]), "b": np.array([4, 2, 3, 0, -1])}
    floored, truncated, quotient = way(model, inputs)
    assert floored.tolist() == [1, 1, 2, 0, 0]
    assert truncated.tolist() == [-3, -1, 2, 0, 0]
    assert quotient.tolist() == [-1, -3, big, 0, LOWEST]


def test_shape_arithmetic_divides_as_the_kernel_does():
    model = parse("""
        g (float[n] x) => (y) <int64[1] ten = {10}, int64[1] two = {2}, int64[1] four = {4}> {
          n = Shape(x)  a = Sub(n, ten)
          quotient = Div(a, two)  floored = Mod(a, four)  truncated = Mod<fmod = 1>(a, four)
          signed = Concat<axis = 0>(quotient, floored, truncated)
          sizes = Add(signed, ten)
          y = ConstantOfShape(sizes)
        }""")
    program = insitu.compile(model)
    assert program.run({"x": np.zeros(3, np.float32)})["y"].shape == (7, 11, 7)
    assert program.run({"x": np.zeros(17, np.float32)})["y"].shape == (13, 13, 13)


@pytest.mark.parametrize(
    ("operator", "expected"), [("MaxPool", [1, 3, 5]), ("AveragePool", [1, 2.5, 4.5])]
)
def test_no_window_starts_in_the_right_padding(run, operator, expected):
    x = floats([[[1, 2, 3, 4, 5]]])
    result = run(operator, x, kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)
    assert result.tolist() == [[expected]]


@pytest.mark.parametrize(("opset", "share"), [(12, 1 / 12), (13, 1 / 4)])
def test_softmax_flattens_up_to_opset_12(run, opset, share):
    np.testing.assert_allclose(run("Softmax", np.ones((2, 3, 4), np.float32), opset=opset), share)


@pytest.mark.parametrize(("operator", "moved_in"), [("ReduceSum", 13), ("ReduceMax", 18)])
def test_axes_are_an_attribute_or_an_input_by_opset(run, operator, moved_in):
    x = floats([[1, 0], [0, 2]])
    assert run(operator, x, axes=[1], opset=moved_in - 1).tolist() == [[1], [2]]
    assert run(operator, x, [1], opset=moved_in).tolist() == [[1], [2]]
    with pytest.raises(insitu.Error, match="attribute 'axes' has no meaning"):
        run(operator, x, axes=[1], opset=moved_in)
    with pytest.raises(insitu.Error, match="input 1 .* has no meaning"):
        run(operator, x, [1], opset=moved_in - 1)


def test_a_zero_in_a_reshape(run):
    assert run("Reshape", np.zeros((2, 3, 4), np.float32), [0, -1]).shape == (2, 12)
    assert run("Reshape", np.zeros((2, 0), np.float32), [0, 5], allowzero=1).shape == (0, 5)


def test_a_computed_dimension_that_turns_out_to_be_zero_copies():
    model = parse("""
        g (float[a,b] x, float[n] other) => (y) <int64[1] rest = {-1}> {
          n = Shape(other)  target = Concat<axis = 0>(n, rest)  y = Reshape(x, target)
        }""")
    program = insitu.compile(model)
    x = np.zeros((2, 6), np.float32)
    assert program.run({"x": x, "other": np.zeros(3, np.float32)})["y"].shape == (3, 4)
    assert program.run({"x": x, "other": np.zeros(0, np.float32)})["y"].shape == (2, 6)


@pytest.mark.parametrize(("to", "dtype"), [(2, np.uint8), (6, np.int32), (7, np.int64)])
def test_a_cast_to_an_integer_saturates(run, to, dtype):
    limits = np.iinfo(dtype)
    result = run("Cast", floats([NAN, 1e30, -1e30, np.inf, 2.9, -0.9]), to=to)
    assert result.tolist() == [0, limits.max, limits.min, limits.max, 2, 0]


@pytest.mark.parametrize(
    ("operator", "exact", "far"),
    [
        ("Tanh", math.tanh, 1e30),
        ("Erf", math.erf, 1e30),
        ("Exp", math.exp, 88.7),
        ("Sinh", math.sinh, 89.4),
    ],
)
def test_small_relative_error_near_zero_and_near_overflow(run, operator, exact, far):
    x = floats([1e-30, 1e-10, 1e-4, 0.3, 9, far, -1e-30, -1e-4, -9, -min(far, 87)])
    np.testing.assert_allclose(run(operator, x), [exact(value) for value in x], rtol=2e-6)
