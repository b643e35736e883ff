"""Caches that stop growing at a window, and states that cannot go back."""

import functools
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx_models import assert_close, from_onnx_runtime, normal, one_node, parse
from small_decoders import GENAI, HEADER, constants, export, greedy, oracle, save

import insitu

WINDOW = 12
TEXT = np.random.default_rng(1).integers(0, 50, (1, 590))


def windowed(slides):
    text = GENAI.replace(
        "do_rotary = 1",
        f"do_rotary = 1, local_window_size = {WINDOW}, sliding_window_cache = {slides}",
    ).replace("sines)", 'sines, "", "", sinks)')
    model = onnx.parser.parse_model(HEADER + text)
    arrays = constants() | {"sinks": normal(4)}
    model.graph.initializer.extend(
        numpy_helper.from_array(arrays[n], n) for n in arrays if n in text
    )
    return model


@functools.cache
def expected_logits():
    empty = np.zeros((1, 2, 0, 16), np.float32)
    inputs = {"input_ids": TEXT, "attention_mask": np.ones_like(TEXT)}
    return from_onnx_runtime(windowed(0), inputs | {"past_key": empty, "past_value": empty})[0]


@functools.cache
def decoder(slides=1, **options):
    return insitu.compile(windowed(slides), carry="auto", poison=True, **options)


def read(model, state, count, atol=2e-3):
    """Reads the next tokens of the text, and compares their logits with ONNX Runtime's."""
    span = slice(state.length, state.length + count)
    inputs = {"input_ids": TEXT[:, span], "attention_mask": np.ones((1, span.stop), np.int64)}
    np.testing.assert_allclose(
        model.run(inputs, state)["logits"], expected_logits()[:, span], 0, atol
    )


@pytest.mark.parametrize(("slides", "options"), [(1, {}), (1, {"reuse": False}), (0, {})])
def test_a_window_gives_what_the_whole_text_gives(slides, options):
    model = decoder(slides, **options)
    state = model.new_state()
    for count in [5, 1, 6, 1, 1, 30, 128, 128, *[1] * 200, 7]:
        read(model, state, count)
        rows = min(state.length, WINDOW) if slides else state.length
        assert state["past_key"].shape == (1, 2, rows, 16)
        assert state.used_bytes == 2 * state["past_key"].nbytes
    assert state.length == 507


def test_a_state_that_slides_goes_back_only_as_far_as_it_can():
    model, random = decoder(), np.random.default_rng(0)
    state, refusals = model.new_state(), 0
    while state.length < 560:
        before = state.length
        read(model, state, int(random.choice([1, 1, 4, 25])))
        assert state.can_rewind_to(before)
        if random.random() < 0.2:
            state = state.copy()
        length = max(state.length - int(random.choice([0, 0, 1, 3])), 0)
        if state.length > 300 and not state.can_rewind_to(40):
            refusals += 1
            with pytest.raises(insitu.Error, match="'past_key' has dropped positions"):
                state.rewind(40)
        state.rewind(length)
        assert state.length == length
    assert refusals > 0
    state.rewind(0)
    read(model, state, 20)
    state.rewind(4)
    read(model, state, 20)


def test_a_copy_goes_its_own_way_and_a_failed_call_changes_nothing():
    model = decoder()
    state = model.new_state()
    read(model, state.copy(), 3)
    read(model, state, 200)
    twin = state.copy()
    model.run({"input_ids": TEXT[:, :9], "attention_mask": np.ones((1, 209), np.int64)}, twin)
    with pytest.raises(insitu.Error, match="its last window"):
        model.run({"input_ids": TEXT[:, :1], "attention_mask": np.ones((1, 5), np.int64)}, state)
    read(model, state, 2)


def test_working_memory_does_not_grow_with_the_square_of_a_prompt():
    short, long = (
        decoder().explain({"count": n, "total": n, "past": 0}).arena_bytes for n in (1000, 4000)
    )
    assert long < 4.2 * short


def test_the_pages_that_a_window_has_passed_are_freed():
    graph = parse("""
    g (float[length, 1024] past, float[n, 1024] new) => (float[] present) {
      start = Constant<value_ints = [-64]>()  end = Constant<value_ints = [9223372036854775807]>()
      whole = Concat<axis = 0>(past, new)  present = Slice(whole, start, end)
    }""")
    model, new = insitu.compile(graph, carry="auto"), normal(50, 1024)
    state, pages = model.new_state(), []
    for _ in range(160):
        model.run({"new": new}, state)
        pages.append(int(Path("/proc/self/statm").read_text().split()[1]))
    # All of its rows would take 8,000 pages.
    assert max(pages) - pages[0] < 1000


def test_a_generator_slides_and_feeds_three_kinds_of_position(tmp_path):
    """Qwen 3.5 turns its queries and keys by a time, a row and a column, which in a text are one."""
    turn = """com.microsoft.MRotaryEmbedding<mrope_section = [3, 3, 2], mrope_layout = 1>
      ({}, position_ids, cosines, sines)"""
    text = (
        GENAI.replace("attention_mask,\n", "attention_mask, int64[3, batch, count] position_ids,")
        .replace("seen, ", f"q2 = {turn.format('q')}  k2 = {turn.format('k')}  seen, ")
        .replace("(q, k, v", "(q2, k2, v")
        .replace("do_rotary = 1", f"local_window_size = {WINDOW}, sliding_window_cache = 1")
    )
    plain, ours = export("genai", tmp_path / "plain"), export("genai", tmp_path / "ours")
    save(
        GENAI.replace("do_rotary = 1", f"do_rotary = 1, local_window_size = {WINDOW}"),
        plain / "model.onnx",
    )
    save(text, ours / "model.onnx")
    lm, logits = insitu.Generator(ours), oracle(plain)
    for length in (5, 300, 280, 140):
        prompt = TEXT[0, :length].tolist()
        assert lm.generate([prompt], 20) == [greedy(logits, prompt, 20)]


def test_saved_tensors_go_on_but_not_back():
    model = decoder()
    state = model.new_state()
    read(model, state, 50)
    restored = model.new_state(dict(state))
    assert not restored.can_rewind_to(WINDOW - 1)
    inputs = {"input_ids": TEXT[:, 50:53], "attention_mask": np.ones((1, 53), np.int64)}
    np.testing.assert_array_equal(*(model.run(inputs, s)["logits"] for s in (state, restored)))


@pytest.mark.parametrize("capacity", [4, 7])
def test_without_a_state_the_cache_is_onnx_runtimes_buffer(capacity):
    caches = [np.zeros((1, 1, capacity, 16), np.float32)] * 2
    model, _ = one_node(
        "GroupQueryAttention", normal(1, 1, 64), None, None, *caches, np.int32([0]), np.int32(1),
        normal(40, 8), -normal(40, 8), None, normal(1, 1, 1, 1), domain="com.microsoft", outputs=3,
        constants=(7, 8), num_heads=2, kv_num_heads=1, do_rotary=1, local_window_size=4,
        sliding_window_cache=1,
    )  # fmt: skip
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "count"
    bias = model.graph.input[-1].type.tensor_type.shape.dim
    bias[2].dim_param, bias[3].dim_param = "count", "total"
    ours, theirs = insitu.compile(model), onnxruntime.InferenceSession(model.SerializeToString())
    total = 0
    for count in [2, 1, 1, 1, 3, 1, 1, 11, 1, 2]:
        total += count
        inputs = {
            "x0": normal(total, count, 64)[-1:], "x3": caches[0], "x4": caches[1],
            "x5": np.int32([total - 1]), "x6": np.array(total, np.int32),
            "x10": normal(1, 1, count, total),
        }  # fmt: skip
        result, *caches = theirs.run(None, inputs)
        evicted = capacity - 3
        held = total - evicted * (max(total - 4, 0) // evicted)
        got = ours.run(inputs)
        assert_close([got["y0"]], [result], atol=1e-4)
        assert_close([got[n][:, :, :held] for n in ("y1", "y2")], [c[:, :, :held] for c in caches])


@pytest.mark.parametrize("bound", [3, 8, None])
def test_the_last_rows_of_a_concat_can_be_carried(bound):
    graph = parse("""
    g (float[length, 4] past, float[1, 4] new) => (float[4] total, float[] present) {
      axis = Constant<value_ints = [0]>()  start = Constant<value_ints = [-3]>()
      end = Constant<value_ints = [9223372036854775807]>()  whole = Concat<axis = 0>(past, new)
      present = Slice(whole, start, end)  total = ReduceSum<keepdims = 0>(whole, axis)
    }""")
    bounds = {"length": bound} if bound else {}
    model = insitu.compile(graph, carry={"past": "present"}, max_dims=bounds)
    state, rows = model.new_state(), normal(9000 if bound == 3 else 9, 4)
    for i, row in enumerate(rows):
        total = model.run({"new": row[None]}, state)["total"]
        assert abs(total - rows[max(i - 3, 0) : i + 1].sum(0)).max() < 1e-5
    np.testing.assert_array_equal(state["past"], rows[-3:])
    passed = model.run({"new": rows[:1], "past": rows[1:4]})["present"]
    np.testing.assert_array_equal(passed, rows[[2, 3, 0]])


def test_a_recurrent_state_is_paired_and_never_goes_back():
    graph = onnx.parser.parse_model(HEADER + """
    g (float[batch, 4, n] x, float[4, 1, 3] w, float[batch, 4, 2] past_conv,
       float[batch, 4, length] past_all) => (float[] y, float[] present_conv, float[] present_all) {
      y, present_conv = com.microsoft.CausalConvWithState(x, w, "", past_conv)
      present_all = Concat<axis = 2>(past_all, y)
    }""")  # fmt: skip
    model, x, w = insitu.compile(graph, carry="auto"), normal(1, 4, 9), normal(4, 1, 3)
    state = model.new_state()
    for part in np.split(x, [4, 5, 6], 2):
        model.run({"x": part, "w": w}, state)
    blank = {"past_conv": np.zeros((1, 4, 2), np.float32), "past_all": x[..., :0]}
    assert_close(list(state.values()), from_onnx_runtime(graph, {"x": x, "w": w} | blank)[1:])
    assert [state.can_rewind_to(length) for length in (0, 8, 9, 10)] == [False, False, True, False]
    with pytest.raises(insitu.Error, match="'past_conv' does not keep its earlier values"):
        state.rewind(8)
