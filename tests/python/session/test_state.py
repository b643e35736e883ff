"""Tensors that are carried from call to call."""

import copy
import pickle
import sys

import numpy as np
import pytest
from onnx_models import parse
from small_models import growing_cache, pattern, relax

import insitu

TABLE = pattern(5, 3)


@pytest.fixture(scope="module", params=["compiled", "loaded", "-O0 --sanitize"])
def model(request, tmp_path_factory):
    options = {"opt_level": 0, "sanitize": True} if "-O0" in request.param else {}
    carried = {"carry": {"cache": "grown"}, "max_dims": {"past": 6}}
    compiled = insitu.compile(growing_cache(), poison=True, **carried, **options)
    if request.param != "loaded":
        return compiled
    path = tmp_path_factory.mktemp("state") / "cache.insitu"
    compiled.save(path)
    return insitu.load(path)


def step(model, state, ids):
    return model.run({"ids": np.array(ids)}, state=state)


def test_an_empty_state_takes_its_batch_from_the_first_call(model):
    state = model.new_state()
    ids = np.array([[0, 1, 2, 4], [3, 3, 1, 0]])
    for start, end in ((0, 2), (2, 3), (3, 4)):
        outputs = step(model, state, ids[:, start:end])
        assert list(outputs) == ["total"]
        np.testing.assert_array_equal(outputs["total"], TABLE[ids[:, :end]].sum(1))
    np.testing.assert_array_equal(state["cache"], TABLE[ids])
    assert state.nbytes == 2 * 6 * 3 * 4


def test_a_state_is_rewound_saved_and_restored(model):
    given = TABLE[None, [4, 3, 2]]
    state = model.new_state({"cache": given})
    saved = dict(state)
    twin = pickle.loads(pickle.dumps(state))
    state.rewind(1)
    step(model, state, [[0]])
    np.testing.assert_array_equal(state["cache"], TABLE[None, [4, 0]])
    for restored in (given, twin["cache"], model.new_state(saved)["cache"]):
        np.testing.assert_array_equal(restored, TABLE[None, [4, 3, 2]])
    with pytest.raises(insitu.Error, match="its length is 2"):
        state.rewind(3)


@pytest.mark.parametrize(
    ("ids", "message"),
    [([[0, 1, 2]], "would be 7.*at most 6"), ([[9]], "9"), ([[0], [1]], "size 'batch'")],
)
def test_a_failed_step_leaves_the_state_whole(model, ids, message):
    state = model.new_state({"cache": TABLE[None, :4]})
    with pytest.raises(insitu.Error, match=message):
        step(model, state, ids)
    step(model, state, [[4, 4]])
    np.testing.assert_array_equal(state["cache"], TABLE[None, [0, 1, 2, 3, 4, 4]])


@pytest.mark.parametrize("ids", [[[9], [9], [9]], [[0] * 7] * 3])
def test_a_failed_first_step_leaves_the_state_new(model, ids):
    state = model.new_state()
    with pytest.raises(insitu.Error):
        step(model, state, ids)
    assert state["cache"].shape == (0, 0, 3)
    step(model, state, [[1], [2]])
    np.testing.assert_array_equal(state["cache"], TABLE[[[1], [2]]])


def test_a_copy_of_a_new_state_is_new(model):
    new = model.new_state()
    pickled = pickle.loads(pickle.dumps(new))
    for state in (new.copy(), copy.deepcopy(new), pickled, model.new_state(dict(new)), new):
        step(model, state, [[1], [2]])
        np.testing.assert_array_equal(state["cache"], TABLE[[[1], [2]]])


def test_a_new_state_can_be_traced():
    model = insitu.compile(growing_cache(), carry={"cache": "grown"}, max_dims={"past": 6})
    state = model.new_state()
    model.trace({"ids": np.array([[1], [2]])}, state)
    np.testing.assert_array_equal(state["cache"], TABLE[[[1], [2]]])


def test_a_failed_update_changes_no_tensor():
    source = parse("g (float[2] a, float[2] b) => (c, d) { c = Neg(a)  d = Neg(b) }")
    state = insitu.compile(source, carry={"a": "c", "b": "d"}).new_state()
    with pytest.raises(insitu.Error, match="'b'"):
        state.update({"a": pattern(2), "b": pattern(3)})
    assert not state["a"].any()


@pytest.mark.parametrize("options", [{}, {"opt_level": 0}, {"opt_level": 0, "reuse": False}])
@pytest.mark.parametrize("last", ["y = Identity(wide)", "y = Det(wide)"])
def test_an_allocation_that_fails_late_leaves_the_state_whole(options, last):
    # The size is bound before the state is updated, and what needs the memory comes after.
    source = parse(f"""
        g (float[2] total, float[2] x, float count) => (next, y)
          <float zero = {{0}}, float one = {{1}}, int64[2] axes = {{1, 2}}> {{
          steps = Range(zero, count, one)  column = Unsqueeze(steps, axes)
          next = Add(total, x)
          square = Einsum<equation = "i,j->ij">(next, next)
          cube = Mul(column, square)  wide = Einsum<equation = "a,bij->abij">(steps, cube)  {last}
        }}""")
    model = insitu.compile(source, carry={"total": "next"}, **options)
    state = model.new_state({"total": pattern(2)})
    with pytest.raises(insitu.Error, match="out of memory"):
        model.run({"x": pattern(2), "count": np.float32(2**23)}, state)
    np.testing.assert_array_equal(state["total"], pattern(2))
    model.run({"x": pattern(2), "count": np.float32(3)}, state)
    np.testing.assert_array_equal(state["total"], 2 * pattern(2))


def test_a_result_that_numpy_cannot_hold_leaves_the_state_whole(monkeypatch):
    source = parse("g (float[2] a) => (b, y) { b = Exp(a)  y = Cast<to = 16>(a) }")
    model = insitu.compile(source, carry={"a": "b"})
    state = model.new_state()
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(insitu.Error, match="ml_dtypes"):
        model.run({}, state)
    assert not state["a"].any()


def test_the_cache_grows_where_it_is():
    model = insitu.compile(growing_cache(), carry={"cache": "grown"}, max_dims={"past": 6})
    state = model.new_state({"cache": TABLE[None, :2]})
    steps = [model.trace({"ids": np.array([[i]])}, state) for i in (2, 3)]
    assert len({seen[name].address for seen in steps for name in ("cache", "grown")}) == 1
    np.testing.assert_array_equal(state["cache"], TABLE[None, :4])


def test_without_a_state_carried_tensors_are_ordinary(model):
    outputs = model.run({"ids": np.array([[2]]), "cache": TABLE[None, :2]})
    np.testing.assert_array_equal(outputs["grown"], TABLE[None, :3])


def test_a_tensor_that_does_not_grow_starts_as_zeros():
    vector = ((4,), "float32")
    text = relax("(total + x, total * x)", total=vector, x=vector)
    model = insitu.compile(text, carry={"total": "output0"})
    state = model.new_state()
    x = pattern(4)
    for count in range(3):
        np.testing.assert_array_equal(model.run({"x": x}, state)["output1"], count * x * x)


@pytest.mark.parametrize(
    ("carry", "message"),
    [({"cach": "grown"}, "did you mean 'cache'"), ({"ids": "grown"}, "cannot carry 'grown'")],
)
def test_a_wrong_pair_is_refused(carry, message):
    with pytest.raises(insitu.Error, match=message):
        insitu.compile(growing_cache(), carry=carry, max_dims={"past": 6})
