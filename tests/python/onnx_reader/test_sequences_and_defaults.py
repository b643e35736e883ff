"""Inputs and outputs that are sequences or optionals, and initializers that a call overrides."""

import pickle

import numpy as np
import onnxruntime
import pytest
from onnx_models import floats, parse

import insitu

APPEND = parse(
    """g (seq(float[n]) xs, float[2] x) => (seq(float[n]) ys, float[m] all) {
         ys = SequenceInsert(xs, x)  all = ConcatFromSequence<axis = 0>(ys) }"""
)
DEFAULTS = parse(
    """g (float[2] x, float[2] a, float[2] b) => (float[2] y)
         <float[2] a = {1, 2}, float[2] b = {10, 20}> { t = Mul(x, a)  y = Add(t, b) }"""
)
X = floats([1, -2])


def assert_as_onnx_runtime(model, *calls):
    ours, theirs = (
        ort.InferenceSession(model.SerializeToString()) for ort in (insitu, onnxruntime)
    )
    for ports in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        described = [[(p.name, p.type) for p in getattr(s, ports)()] for s in (ours, theirs)]
        assert described[0] == described[1]
    unpickled = pickle.loads(pickle.dumps(ours.model))
    for inputs in calls:
        expected = theirs.run(None, inputs)
        np.testing.assert_equal(ours.run(None, inputs), expected)
        np.testing.assert_equal(list(unpickled.run(inputs).values()), expected)
        np.testing.assert_equal(list(insitu.interpret(model, inputs).values()), expected)


def test_sequences_of_any_length_go_in_and_out():
    lists = ([X, floats([3, 4, 5])], [floats([7])], [floats([1]), floats([])])
    assert_as_onnx_runtime(APPEND, *({"xs": xs, "x": X} for xs in lists))
    np.testing.assert_equal(insitu.compile(APPEND).run({"xs": [], "x": X}), {"ys": [X], "all": X})


def test_an_artifact_has_each_tensor_of_a_sequence(tmp_path):
    model = parse("g (float[2] x) => (seq(float[1]) y) { y = SplitToSequence(x) }")
    assert_as_onnx_runtime(model, {"x": X})
    insitu.compile(model).save(tmp_path / "m.insitu")
    assert insitu.load(tmp_path / "m.insitu").output_names == ["y[0]", "y[1]"]


def test_empty_sequences_and_optionals():
    model = parse(
        """g (optional(float[2]) x) => (bool has, optional(float[2]) same, seq(float[1]) none) {
             has = OptionalHasElement(x)  same = Identity(x)  none = SequenceEmpty() }"""
    )
    assert_as_onnx_runtime(model, {"x": X}, {"x": None}, {})


def test_an_initializer_is_the_default_of_its_input():
    assert_as_onnx_runtime(DEFAULTS, {"x": X, "b": X}, {"x": X}, {"x": X, "a": -X, "b": 3 * X})


def test_an_override_may_decide_the_structure():
    model = parse(
        """g (float[1,2] x, int64[1] axes) => (float[n] y) <int64[1] axes = {0}> {
             y = ReduceSum<keepdims = 0>(x, axes) }"""
    )
    x = X[None]
    assert_as_onnx_runtime(model, {"x": x}, {"x": x, "axes": np.array([1])})


def test_each_set_of_overrides_has_its_own_entry_in_the_cache(tmp_path):
    for _ in range(2):
        model = insitu.compile(DEFAULTS, cache=tmp_path)
        assert model.run({"x": X, "a": X})["y"].tolist() == [11, 24]
        assert model.run({"x": X, "b": X})["y"].tolist() == [2, -6]


@pytest.mark.parametrize(
    "model, inputs, message",
    [
        (APPEND, {"x": X}, "'xs' is missing"),
        (APPEND, {"xs": X, "x": X}, "takes a list of arrays"),
        (APPEND, {"xs": [X.astype("f8")], "x": X}, r"'xs\[0\]' is float64"),
        (DEFAULTS, {"x": X, "a": floats([1])}, "'a' has the wrong shape"),
    ],
)
def test_what_does_not_fit_is_named(model, inputs, message):
    with pytest.raises(insitu.Error, match=message):
        insitu.compile(model).run(inputs)
