"""Float8 and the types of under 8 bits, against ml_dtypes and ONNX Runtime."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_models import (
    assert_as_onnx_runtime,
    compiled,
    floats,
    interpreted,
    normal,
    parse,
)

import insitu

FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]


def number_of(name):
    return helper.np_dtype_to_tensor_dtype(np.dtype(name))


def every_code(name):
    info = ml_dtypes.iinfo(name) if name in INTEGERS else ml_dtypes.finfo(name)
    return np.arange(2**info.bits, dtype=np.uint8).view(name)


def around_every_tie(name, dtype):
    """Each value, the middle of each gap, their neighbours, and what is out of range."""
    values = every_code(name).astype(dtype)
    values = np.unique(values[np.isfinite(values)])
    values = np.concatenate([[2 * values[0] - values[1]], values, [2 * values[-1] - values[-2]]])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [-0.0, 1e30, -1e30, 1e-30]])
    points = points.astype(dtype)
    near = [np.nextafter(points, dtype(side)) for side in (-np.inf, np.inf)]
    return np.concatenate([points, *near, dtype([np.inf, -np.inf])])


def there_and_back(name, source="float", **attributes):
    options = "".join(f", {key} = {value}" for key, value in attributes.items())
    return parse(
        f"""g ({source}[n] x) => (y) {{
          narrow = Cast<to = {number_of(name)}{options}>(x)  y = Cast<to = 1>(narrow)
        }}""",
        opset=25,
    )


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", FLOATS)
def test_floats_round_to_the_nearest_even_code(name, saturate):
    x = around_every_tie(name, np.float32)
    if name.startswith("float8"):
        x = np.append(x, np.float32(np.nan))
    largest = float(ml_dtypes.finfo(name).max)
    expected = (np.clip(x, -largest, largest) if saturate else x).astype(name).astype(np.float32)
    numbers = ~np.isnan(expected)
    for run in (interpreted, compiled):
        (y,) = run(there_and_back(name, saturate=saturate), {"x": x})
        np.testing.assert_array_equal(y, expected)
        np.testing.assert_array_equal(np.signbit(y[numbers]), np.signbit(expected[numbers]))


def test_a_float64_is_rounded_once():
    x = np.array([1.0625, 1.0625 + 2**-40, 1.1875 - 2**-40, 1e300])
    (y,) = compiled(there_and_back("float8_e4m3fn", "double"), {"x": x})
    assert y.tolist() == [1, 1.125, 1.125, 448]


@pytest.mark.parametrize(
    ("mode", "saturate", "expected"),
    [
        ("up", 1, [2**-127, 2**-127, 1, 2, 2, 2.0**127, np.nan]),
        ("down", 1, [2**-127, 2**-127, 1, 1, 1, 2.0**127, np.nan]),
        ("nearest", 0, [np.nan, 2**-127, 1, 1, 2, np.nan, np.nan]),
    ],
)
def test_powers_of_two_round_as_they_are_told(mode, saturate, expected):
    model = there_and_back("float8_e8m0fnu", round_mode=f'"{mode}"', saturate=saturate)
    (y,) = compiled(model, {"x": floats([0, 2**-127, 1, 1.4, 1.5, np.inf, np.nan])})
    np.testing.assert_array_equal(y, floats(expected))


@pytest.mark.parametrize("name", ["int4", "uint4"])
def test_integers_round_and_wrap(name):
    assert_as_onnx_runtime(there_and_back(name), {"x": floats([-9, -2.7, 0.4, 1.5, 7, 16, 100.6])})


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS, "float8_e8m0fnu"])
def test_every_code_of_a_stored_tensor(name, raw):
    # An odd count leaves a part of the last byte empty, and starts rows inside a byte.
    weight = np.resize(every_code(name), (3, 87))
    model = parse("g () => (y) { t = Transpose(w)  y = Cast<to = 1>(t) }", opset=25)
    stored = numpy_helper.from_array(weight, "w")
    if not raw:
        stored.int32_data.extend(stored.raw_data)
        stored.ClearField("raw_data")
    model.graph.initializer.append(stored)
    np.testing.assert_array_equal(interpreted(model, {})[0], weight.T.astype(np.float32))


@pytest.mark.parametrize("name", ["int4", "uint4", "float8_e4m3fn"])
def test_a_layer_that_is_quantised_in_blocks(name):
    model = parse("""
        g (float[n,16] x) => (y) <float step = {0.3}> {
          q = QuantizeLinear(x, step, zero)  a = DequantizeLinear(q, step, zero)
          b = DequantizeLinear<axis = 0, block_size = 8>(w, scales)  y = MatMul(a, b)
        }""")
    weight = np.resize(every_code(name)[:77], (16, 5))
    stored = {"w": weight, "scales": normal(2, 5), "zero": np.array(name in INTEGERS, name)}
    model.graph.initializer.extend(numpy_helper.from_array(x, key) for key, x in stored.items())
    assert_as_onnx_runtime(model, {"x": normal(1, 16)}, {"x": normal(7, 16) * 4})


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Add(q, q)",
        "s = Concat<axis = 0>(q, q)",
        "s = If(c) <then_branch = t () => (a) { a = Identity(q) },"
        " else_branch = e () => (b) { b = Identity(q) }>",
    ],
)
def test_codes_are_never_taken_for_numbers(nodes):
    model = parse(
        f"g (float[4] x, bool c) => (y) {{ q = Cast<to = 22>(x)  {nodes}  y = Cast<to = 1>(s) }}"
    )
    with pytest.raises(insitu.Error, match="the type int4 is not supported for"):
        compiled(model, {"x": normal(4), "c": np.array(True)})


def test_a_packed_weight_serves_both_branches_and_what_follows():
    model = parse("""
        g (float[n] x) => (y) <float zero = {0}> {
          total = ReduceSum<keepdims = 0>(x)  c = Less(total, zero)
          s = If(c) <then_branch = t () => (a) { p = Cast<to = 1>(w)  a = Add(x, p) },
                     else_branch = e () => (b) { q = Cast<to = 1>(w)  b = Mul(x, q) }>
          r = Cast<to = 1>(w)  y = Sub(s, r)
        }""")
    model.graph.initializer.append(numpy_helper.from_array(np.resize(every_code("int4"), 99), "w"))
    assert_as_onnx_runtime(model, {"x": abs(normal(99))}, {"x": -abs(normal(99))})


def test_a_narrow_output_must_be_declared():
    with pytest.raises(insitu.Error, match="'y' is int4, and must be declared so"):
        insitu.compile(parse("g (float[4] x) => (uint8[4] y) { y = Cast<to = 22>(x) }"))


@pytest.mark.parametrize(("name", "spelt"), [("int4", "int4"), ("float8_e5m2", "float8e5m2")])
def test_narrow_inputs_and_outputs(name, spelt):
    model = parse(f"g ({spelt}[n,4] x) => ({spelt}[4,n] y) {{ y = Transpose(x) }}")
    x = every_code(name).reshape(-1, 4)[::-1]
    session = insitu.InferenceSession(model.SerializeToString())
    assert session.get_inputs()[0].type == session.get_outputs()[0].type == f"tensor({spelt})"
    program = pickle.loads(pickle.dumps(session.model))
    for y in (session.run(None, {"x": x})[0], program.run({"x": x})["y"]):
        assert (y.dtype, y.tobytes()) == (x.dtype, x.T.tobytes())
    with pytest.raises(insitu.Error, match=f"is uint8, but the model takes {name}"):
        program.run({"x": x.view(np.uint8)})


def test_an_artifact_takes_and_gives_codes(tmp_path):
    model = parse("g (int4[3] x) => (float8e5m2[3] y) { y = Cast<to = 19>(x) }")
    insitu.compile(model).save(tmp_path / "cast.insitu")
    y = insitu.load(tmp_path / "cast.insitu").run({"x": np.uint8([1, 8, 15])})["y"]
    assert y.view("float8_e5m2").tolist() == [1, -8, -1]
