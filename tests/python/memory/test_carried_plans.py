"""Carried state is right however it is planned, and whole after a call that fails."""

import numpy as np
import pytest
from memory_support import MODES, assert_close, module

import insitu

pytestmark = pytest.mark.parametrize("mode", MODES)


def test_a_growing_cache_and_two_states_that_swap(mode):
    body = """
        present = R.concat((past, R.expand_dims(R.add(g, x), axis=[1])), axis=1)
        return (present, R.tanh(h), R.subtract(g, h), R.sum(present, axis=[1]))
    """
    text = module(body, past=(2, "p", 5), g=(2, 5), h=(2, 5), x=(2, 5))
    carry = {"past": "output0", "g": "output1", "h": "output2"}
    model = insitu.compile(text, carry=carry, max_dims={"p": 4}, poison=True, **MODES[mode])
    rng = np.random.default_rng(0)
    tensors = {name: rng.uniform(-2, 2, (2, 5)).astype("f4") for name in "gh"}
    tensors["past"] = np.zeros((2, 0, 5), "f4")
    state = model.new_state(tensors)
    for _ in range(4):
        x = {"x": rng.uniform(-2, 2, (2, 5)).astype("f4")}
        expected = insitu.interpret(text, tensors | x)
        tensors = {name: expected[output] for name, output in carry.items()}
        assert_close([model.run(x, state=state)["output3"]], [expected["output3"]])
        assert_close([state[name] for name in carry], list(tensors.values()))
    with pytest.raises(insitu.Error, match="at most 4"):
        model.run(x, state=state)
    assert_close([state[name] for name in carry], list(tensors.values()))


def test_an_index_that_fails_after_the_update_leaves_the_state_whole(mode):
    body = "next = R.add(h, h)\nreturn (next, R.take(next, i, axis=0))"
    text = module(body, h=(6,), i=((1,), "int64"))
    model = insitu.compile(text, carry={"h": "output0"}, **MODES[mode])
    h = np.arange(6, dtype="f4") - 2
    state = model.new_state({"h": h})
    with pytest.raises(insitu.Error):
        model.run({"i": np.array([6])}, state=state)
    np.testing.assert_array_equal(state["h"], h)
    assert model.run({"i": np.array([5])}, state=state)["output1"] == 6
    np.testing.assert_array_equal(state["h"], 2 * h)
