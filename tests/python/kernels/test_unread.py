"""Positions that nothing reads are not computed, and the rest is as ONNX Runtime gives it."""

import pytest
from onnx import numpy_helper
from onnx_models import assert_as_onnx_runtime, normal, parse

import insitu


def classifier(position):
    """A layer of attention, of whose result only one token is read."""
    model = parse(f"""g (float[batch, length, 32] tokens) => (y) <int64 position = {{{position}}}> {{
        x = Neg(tokens)  q = MatMul(x, wq)  k = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(q, k)
        p = Softmax(s)  a = MatMul(p, x)  r = Add(a, x)  wide = MatMul(r, up)  h = Relu(wide)
        n = LayerNormalization(h, gain)  y = Gather<axis = 1>(n, position) }}""")
    weights = {"wq": normal(32, 32) / 30, "up": normal(32, 4096), "gain": normal(4096)}
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


@pytest.mark.parametrize("position", [0, 2, -1])
def test_only_the_token_that_is_read_is_computed(position):
    model = classifier(position)
    calls = [{"tokens": normal(batch, length, 32)} for batch, length in [(1, 3), (5, 9), (2, 300)]]
    assert_as_onnx_runtime(model, *calls, atol=1e-4)
    plan = insitu.explain(model, {"batch": 1, "length": 300}, passes=["simplify", "skip-unread"])
    assert plan.arena_bytes < 300 * 4096 * 4 / 10


def test_a_text_without_that_token_is_refused():
    model = insitu.compile(classifier(2), sanitize=True)
    for length in (0, 2):
        with pytest.raises(insitu.Error, match="index 2 is out of range"):
            model.run({"tokens": normal(1, length, 32)})
