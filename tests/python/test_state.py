"""Tensors that are carried from call to call."""

import pickle

import numpy as np
import pytest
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
