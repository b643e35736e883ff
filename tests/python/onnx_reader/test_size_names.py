"""No name that a model gives a size changes a result, not even one that reads as a formula."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, from_onnx_runtime, normal, parse

import insitu

# Each has the sizes `n` and `other`, beside ones that the compiler derives or makes up.
MODELS = {
    "sums": (
        """g (float[n] past, float[1] new, float[other] x) => (present, a, b) {
          present = Concat<axis = 0>(past, new)  a = ReduceSum(present)  b = ReduceSum(x) }""",
        {"past": normal(3), "new": normal(1), "x": normal(9)},
    ),
    "equal kernels": (
        """g (float[n] past, float[other] x) => (a, b) <int64[1] one = {1}> {
          size = Shape(past)  longer = Add(size, one)  own = Shape(x)
          a = ConstantOfShape(longer)  b = ConstantOfShape(own) }""",
        {"past": normal(3), "x": normal(9)},
    ),
    "sizes from data": (
        "g (float[n] past, float[other] x) => (a, b) { a = NonZero(past)  b = Neg(x) }",
        {"past": np.float32([1, 0, 2]), "x": normal(9)},
    ),
    "scratch and chunks": (
        """g (float[other, 8] x, float[8, n] k, float[n, 8] v) => (y) {
          s = MatMul(x, k)  p = Softmax(s)  y = MatMul(p, v) }""",
        {"x": normal(70, 8), "k": normal(8, 300), "v": normal(300, 8)},
    ),
    "a size with no name": (
        "g (float[other] x, float[?] past) => (a, b) { a = Neg(past)  b = Neg(x) }",
        {"x": normal(9), "past": normal(3)},
    ),
}
NAMES = ["n + 1", "2 * n", "4", "%0", "size#2", "#threads", "#steps", "#tiles", "past_dim0", "n]"]


def with_size_named(model, name):
    for value in model.graph.input:
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_param == "other":
                dimension.dim_param = name
    return model


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", MODELS)
def test_results_are_those_of_any_other_name(kind, name):
    text, inputs = MODELS[kind]
    expected = from_onnx_runtime(parse(text), inputs)
    model = with_size_named(parse(text), name)
    for options in ({}, {"opt_level": 0}):
        assert_close(list(insitu.compile(model, **options).run(inputs).values()), expected)


def test_a_stored_plan_tells_a_size_from_the_count_of_threads(tmp_path):
    text, _ = MODELS["scratch and chunks"]

    def arena(name):
        onnx.save(with_size_named(parse(text), name), tmp_path / "model.onnx")
        insitu.compile(tmp_path / "model.onnx", threads=2).save(tmp_path / "model.insitu")
        loaded = insitu.load(tmp_path / "model.insitu", threads=2)
        return loaded.explain({name: 70, "n": 300}).arena_bytes

    assert arena("#threads") == arena("rows")
