"""Caches in float16, and in integers with a scale for each row."""

import functools

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import from_onnx_runtime, normal, parse
from small_decoders import GENAI, HEADER, OPTIMUM, constants, export

import insitu

TEXT = np.random.default_rng(2).integers(0, 50, (1, 300))
SLIDING = GENAI.replace("do_rotary = 1", "do_rotary = 1, local_window_size = 9")
TEXTS = {"genai": GENAI, "optimum": OPTIMUM, "sliding": SLIDING}
# The error of a stored value, as a share of the largest in its row.
ERRORS = {"float16": 2**-11, "int16": 0.51 / 32767, "int8": 0.51 / 127}


def decoder(text):
    model = onnx.parser.parse_model(HEADER + text)
    arrays = constants()
    model.graph.initializer.extend(
        numpy_helper.from_array(arrays[n], n) for n in arrays if n in text
    )
    return model


def inputs_for(names, start, end):
    inputs = {"input_ids": TEXT[:, start:end], "attention_mask": np.ones((1, end), np.int64)}
    return {name: array for name, array in inputs.items() if name in names}


@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        ("genai", "int16", {"sanitize": True}),
        ("optimum", "int16", {}),
        ("sliding", "int16", {}),
        ("genai", "int8", {}),
        ("optimum", "int8", {"opt_level": 0, "reuse": False}),
    ],
)
def test_scaled_caches_give_close_logits(kind, dtype, options):
    text, empty = TEXTS[kind], np.zeros((1, 2, 0, 16), np.float32)
    whole = inputs_for(text, 0, 300) | {"past_key": empty, "past_value": empty}
    expected = from_onnx_runtime(decoder(text), whole)[0]
    sliding = text.replace("size = 9", "size = 9, sliding_window_cache = 1")
    model = insitu.compile(
        decoder(sliding), carry="auto", state_dtype=dtype, poison=True, **options
    )
    state = model.new_state()
    for start, end in ((0, 4), (4, 5), (5, 290), (290, 291), (280, 300)):
        state.rewind(start)
        logits = model.run(inputs_for(text, start, end), state)["logits"]
        error = np.linalg.norm(logits - expected[:, start:end]) / np.linalg.norm(logits)
        assert error < 4 * ERRORS[dtype]
    rows = 2 * 2 * (9 if kind == "sliding" else 300)
    assert state.used_bytes == rows * (16 * np.dtype(dtype).itemsize + 4)


@functools.cache
def appender(dtype, element="float", axis=0):
    """It appends `new` to a cache along `axis`, and gives what it then reads of the cache."""
    past, new = ("length, 8", "n, 8") if axis == 0 else ("8, length", "8, n")
    graph = parse(f"""
    g ({element}[{past}] past, {element}[{new}] new) => ({element}[] seen, {element}[] present) {{
      present = Concat<axis = {axis}>(past, new)  seen = Neg(present)
    }}""")
    return insitu.compile(graph, carry="auto", state_dtype=dtype)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", ["int16", "int8"])
def test_each_row_has_a_scale_of_its_own(dtype, axis):
    rows = normal(6, 8) * np.float32([[1e-30], [1e-3], [0], [1], [1e5], [1e37]])
    new = np.ascontiguousarray(rows.T if axis else rows)
    model = appender(dtype, axis=axis)
    state = model.new_state()
    error = model.run({"new": new}, state)["seen"] + new
    assert (abs(error).max(1 - axis) <= ERRORS[dtype] * abs(rows).max(1)).all()
    assert list(state) == ["past", "past.scales"] and state["past"].dtype == dtype
    for given in ({"past": new}, dict(state)):
        for name, array in model.new_state(given).items():
            np.testing.assert_array_equal(array, state[name])


def test_a_cache_of_halves_is_narrowed_too():
    model, new = appender("int8", "float16"), normal(3, 8, dtype=np.float16)
    state = model.new_state()
    np.testing.assert_allclose(model.run({"new": new}, state)["seen"], -new, atol=0.02)
    assert state["past"].dtype == np.int8


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float16", 65520),
        ("float16", -1e30),
        ("int16", np.inf),
        ("int8", -np.inf),
        ("int8", np.nan),
    ],
)
def test_a_value_that_does_not_fit_fails_its_call_and_changes_nothing(dtype, value):
    model, good, bad = appender(dtype), normal(2, 8), normal(3, 8)
    good[0, 0], bad[1, 5] = 65519, value
    state = model.new_state({"past": good})
    before = dict(state)
    with pytest.raises(insitu.Error, match="the cache 'past' cannot take"):
        model.run({"new": bad}, state)
    with pytest.raises(insitu.Error, match="the cache 'past' cannot take"):
        state.update({"past": bad})
    for name, array in state.items():
        np.testing.assert_array_equal(array, before[name])
    assert np.isfinite(model.run({"new": good}, state)["seen"]).all() and state.length == 4


def test_float16_holds_infinities():
    model, new = appender("float16"), np.full((1, 8), -np.inf, np.float32)
    np.testing.assert_array_equal(model.run({"new": new}, model.new_state())["seen"], -new)


@pytest.mark.parametrize("dtype", ERRORS)
def test_a_step_holds_no_wide_copy_of_a_cache(dtype):
    for text in (GENAI, OPTIMUM):
        model = insitu.compile(decoder(text), carry="auto", state_dtype=dtype, dims={"count": 1})
        short, long = (model.explain({"past": n}).arena_bytes for n in (1000, 8000))
        assert long - short < 7000 * 64  # A position's keys take 128 bytes as float32.


def test_a_decoder_with_a_first_call_of_its_own_narrows_what_that_gives(tmp_path):
    folder = export("merged", tmp_path)
    heard, prompt = {"sound": normal(1, 3, 64)}, TEXT[0, :9].tolist()
    wide, narrow = (
        insitu.Generator(folder, state_dtype=dtype).generate([prompt], 12, encoder_inputs=heard)
        for dtype in ("float32", "int16")
    )
    assert narrow == wide


def test_an_unknown_dtype_is_refused():
    with pytest.raises(insitu.Error, match="'int16' or 'int8', not 'int4'"):
        appender("int4")
