"""A float16 graph keeps float32 between its nodes, as ONNX Runtime does on a CPU."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import (
    assert_as_onnx_runtime,
    assert_close,
    compiled,
    floats,
    folded,
    interpreted,
    normal,
    parse,
)

import insitu


def halves(*shape):
    return normal(*shape, dtype=np.float16)


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return model


@pytest.mark.parametrize("outputs", ["y", "y, squares"])
def test_a_norm_in_pieces_survives_an_outlier(outputs):
    model = with_weights(
        f"""g (float16[n,256] x) => ({outputs}) <int64[1] last = {{-1}}> {{
          mean = ReduceMean(x, last)  centred = Sub(x, mean)  squares = Pow(centred, two)
          variance = ReduceMean(squares, last)  deviation = Sqrt(variance)
          y = Div(centred, deviation)
        }}""",
        two=np.float16(2),
    )
    x = halves(2, 256) + 400 * np.eye(1, 256, dtype=np.float16)
    assert_as_onnx_runtime(model, {"x": x}, rtol=2e-3, atol=1e-3)


BETWEEN = {
    "nothing": "b = Identity(a)",
    "a transposition": "t = Transpose(a)  b = Transpose(t)",
    "a join": "j = Concat<axis = 0>(a, x)  b, rest = Split<num_outputs = 2>(j)",
    "a choice": "c = Less(x, a)  b = Where(c, a, x)",
    "a lookup": "i = Constant<value_ints = [0, 1]>()  b = Gather(a, i)",
    "a scatter": """i = Constant<value = int64[2,1] {0, 1}>()  n = Neg(x)  s = Add(a, x)
        b = ScatterND<reduction = "add">(n, i, s)""",
    "a product": "e = EyeLike(x)  b = MatMul(a, e)",
    "a wider type": "w = Cast<to = 1>(a)  r = Sqrt(w)  h = Cast<to = 10>(r)  b = Mul(h, h)",
}


@pytest.mark.parametrize("run", [interpreted, compiled])
@pytest.mark.parametrize("between", BETWEEN)
def test_a_value_past_the_range_passes_through(run, between):
    model = parse(f"g (float16[2,2] x) => (y) {{ a = Mul(x, x)  {BETWEEN[between]}  y = Sqrt(b) }}")
    x = np.float16([[400, 3], [2000, 60000]])
    assert_close(run(model, {"x": x}), [x], 0, 0)


@pytest.mark.parametrize("run", [interpreted, compiled, folded])
def test_a_cast_to_float16_rounds(run):
    model = parse("g (float[3] x) => (y) { h = Cast<to = 10>(x)  a = Abs(h)  y = Cast<to = 1>(a) }")
    assert run(model, {"x": floats([2049, 1e5, 1e-9])})[0].tolist() == [2048, np.inf, 0]


@pytest.mark.parametrize("run", [interpreted, compiled])
def test_what_depends_on_the_bits_sees_float16(run):
    model = parse(
        """g (float16[3] x, float16[3] d) => (bits, distinct) {
          a = Add(x, d)  bits = BitCast<to = 4>(a)  b = Sub(x, d)  distinct = Unique(b)
        }""",
        opset=26,
    )
    x, d = np.float16([3000, 3000, 5]), np.float16([0.25, 0.5, 1])
    assert_close(run(model, {"x": x, "d": d}), [(x + d).view(np.uint16), np.unique(x - d)], 0, 0)


def test_a_loop_carries_float16_and_computes_in_float32():
    model = parse("""
        g (float16[n] x) => (y) <int64 trips = {3}> {
          y = Loop(trips, "", x) <body = b (int64 i, bool go, float16[n] t) => (again, next) {
            again = Identity(go)  squares = Mul(t, t)  next = Div(squares, x)
          }>
        }""")
    x = np.float16([400, 3, -2000])
    assert_close(compiled(model, {"x": x}), [x], 0, 0)


def test_a_table_of_angles_keeps_its_precision():
    positions, rates = np.arange(2000, 2040, dtype=np.float16)[:, None], np.float16([0.7, 0.9])
    model = with_weights("g () => (y) { a = Mul(p, r)  y = Sin(a) }", p=positions, r=rates)
    assert_close(compiled(model, {}), [np.float16(np.sin(floats(positions) * rates))], 0, 2e-3)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = MatMul(a, w)",
        "y = Gemm<transB = 1, alpha = 0.3>(a, w)",
        "t = Transpose(w)  s = Mul(t, half)  y = MatMul(a, s)",
        "i = ArgMax<axis = 1, keepdims = 0>(a)  e = Gather(w, i)  y = Add(a, e)",
    ],
)
def test_weights_stay_narrow(nodes):
    w = halves(512, 512) / 16
    text = f"g (float16[n,512] x) => (y) {{ a = Add(x, x)  {nodes} }}"
    model = with_weights(text, w=w, half=np.float16(0.5))
    assert w.nbytes <= insitu.explain(model).weight_bytes < 1.1 * w.nbytes
    assert_as_onnx_runtime(model, {"x": halves(9, 512)}, rtol=2e-3, atol=2e-3)


def test_a_cache_is_not_copied_to_float32():
    model = parse("""
        g (float16[1,64] x, float16[4096,64] past) => (y, present) {
          key = Mul(x, x)  present = Concat<axis = 0>(past, key)  y = Gemm<transB = 1>(x, present)
        }""")
    assert insitu.explain(model, threads=1).arena_bytes < 4096 * 64
