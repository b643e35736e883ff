"""Texts share steps, prefixes and guesses, and each is still what it is alone."""

import itertools
import json
import os
import pickle
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_decoders import VOCABULARY, export, greedy, oracle, save

import insitu

TEXT = np.random.default_rng(1).integers(0, VOCABULARY, 560).tolist()
CHUNK_BYTES = 128 * 2 * 2 * 16 * 4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return export("genai", tmp_path_factory.mktemp("export"))


@pytest.fixture(scope="module")
def new(folder, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    return lambda **options: insitu.Generator(folder, cache=cache, **options)


def with_bits(stream):
    """The log-probabilities change with the last bit of any logit."""
    return list(stream), stream.logprobs


def reused(lm, prompt):
    stream = lm.stream(prompt, 3)
    assert len(list(stream)) == 3
    return stream.reused_tokens


@pytest.mark.parametrize("seed", range(6))
def test_overlapping_texts_are_what_they_are_alone(new, seed):
    chance = random.Random(seed)
    options = [{}, {"weights": "int4"}, {"state_dtype": "float16"}][seed % 3]
    lm = new(prefix_bytes=chance.choice([None, 3 * CHUNK_BYTES]), **options)
    requests = [
        (
            TEXT[: chance.choice([0, 5, 128, 130, 256, 300])] + chance.choices(TEXT, k=chance.randint(1, 140)),
            chance.choice([{}, {"temperature": 3, "seed": i}, {"repetition_penalty": 1.3}]),
            chance.randint(1, 40),
        )
        for i in range(12)
    ]  # fmt: skip

    def read(lm, request):
        prompt, settings, count = request
        stream = lm.stream(prompt, 40, logprobs=2, **settings)
        return list(itertools.islice(stream, count)), stream.logprobs

    with ThreadPoolExecutor(5) as pool:
        together = list(pool.map(lambda request: read(lm, request), requests))
    assert together == [read(new(speculate=False, **options), request) for request in requests]
    assert lm.statistics["texts"] == 0


def test_streams_share_steps_and_a_slow_one_holds_up_no_other(new):
    lm = new(speculate=False)
    slow, dropped, fast = (lm.stream([token], 200) for token in (1, 2, 3))
    firsts = [next(slow)], [next(dropped)]
    assert lm.statistics["texts"] == 2 and all(firsts)
    del dropped
    assert lm.statistics["texts"] == 1
    before = lm.statistics
    assert len(list(fast)) == 200 and fast.finish_reason == "length"
    steps, tokens = (lm.statistics[name] - before[name] for name in ("steps", "read_tokens"))
    # The slow one came along until it was well ahead of its reader.
    assert steps == 200 and 210 < tokens < 260
    assert [firsts[0] + list(slow)] == new().generate([[1]], 200)


def test_a_long_prompt_is_read_in_chunks_beside_the_steps_of_others(new):
    lm = new(speculate=False)
    short = lm.stream([1], 100)
    next(short)
    next(lm.stream(TEXT, 1))
    steps = lm.statistics["steps"]
    assert len(list(itertools.islice(short, 5))) == 5 and lm.statistics["steps"] == steps


def test_a_text_that_fails_holds_up_no_other(new, folder):
    lm = new()
    good, bad = lm.stream([1], 20), lm.stream([2], 100, no_repeat_ngram_size=1)
    tokens = [next(good)]
    with pytest.raises(insitu.Error, match="no token to choose"):
        list(bad)
    assert list(bad) == [] and bad.finish_reason is None
    assert tokens + list(good) == greedy(oracle(folder), [1], 20)


def test_closing_from_another_thread_ends_the_wait(new):
    lm, started = new(), threading.Event()
    gate = threading.Event()

    def allowed(tokens):
        started.set()
        assert gate.wait(60)

    stream = lm.stream([1], allowed=allowed)
    with ThreadPoolExecutor(1) as pool:
        tokens = pool.submit(list, stream)
        assert started.wait(60)
        stream.close()
        gate.set()
        assert tokens.result(60) == []
    assert lm.statistics["texts"] == 0


def test_chats_that_take_turns_read_only_what_is_new(new, folder):
    lm, logits = new(), oracle(folder)
    chats = [[start, *TEXT[:270]] for start in range(4)]
    for turn in range(3):
        for chat in chats:
            stream, kept = lm.stream(chat, 30), (len(chat) - 70) // 128 * 128 if turn else 0
            answer = list(stream)
            assert stream.reused_tokens == kept and answer[:3] == greedy(logits, chat, 3)
            chat += answer + TEXT[:40]
    assert reused(lm, [*chats[0][:200], 0, 0]) == 128
    assert reused(lm, chats[0][:256]) == 128


def test_the_longest_unused_prefix_goes_first(new):
    lm = new(prefix_bytes=int(2.5 * CHUNK_BYTES))
    first, second, third = ([start, *TEXT[:130]] for start in range(3))
    assert [reused(lm, p) for p in (first, second, first, third)] == [0, 0, 128, 0]
    assert 2 * CHUNK_BYTES < lm.statistics["prefix_bytes"] <= 2.5 * CHUNK_BYTES
    assert [reused(lm, p) for p in (first, third, second)] == [128, 128, 0]
    assert reused(lm, TEXT) == reused(lm, TEXT) == 0
    assert reused(pickle.loads(pickle.dumps(lm)), second) == 0
    none = new(prefix_bytes=0)
    assert reused(none, first) == reused(none, first) == 0


def test_a_batch_reads_a_shared_prefix_once(new):
    lm = new(speculate=False)
    lm.generate([[*TEXT[:400], token] for token in range(6)], 2)
    assert lm.statistics["read_tokens"] == 384 + 6 * (17 + 1)


@pytest.mark.parametrize("kind", ["genai", "optimum"])
@pytest.mark.parametrize("settings", [{}, {"temperature": 2, "seed": 3}, {"stop": [7]}])
def test_speculation_never_changes_a_text(tmp_path, kind, settings):
    options = {"max_length": 250, "cache": tmp_path / "cache", **settings}
    plain = insitu.Generator(export(kind, tmp_path), speculate=False, **options)
    drafted = accepted = 0
    # With few tokens to choose from, a text often repeats itself, and often stops doing so.
    for prompt, choices in itertools.product(([1], [1, 0, 1] * 30), (1, 2, 3, VOCABULARY)):
        # A new generator makes its first guess whatever the clock says.
        lm, own = insitu.Generator(tmp_path, **options), {"suppress": range(choices, VOCABULARY)}
        got, want = (with_bits(each.stream(prompt, logprobs=1, **own)) for each in (lm, plain))
        assert got == want
        drafted += lm.statistics["drafted_tokens"]
        accepted += lm.statistics["accepted_tokens"]
    assert 0 < accepted < drafted and plain.statistics["drafted_tokens"] == 0


def test_log_probabilities_are_the_models_own(new, folder):
    stream, logits = new().stream([3], 4, logprobs=3, temperature=5, top_k=4), oracle(folder)
    text = [3]
    for token, (logprob, likeliest) in zip(list(stream), stream.logprobs, strict=True):
        want = logits(text) - np.logaddexp.reduce(logits(text))
        assert logprob == pytest.approx(want[token], abs=1e-3)
        assert [each for each, _ in likeliest] == np.argsort(-want)[:3].tolist()
        assert [share for _, share in likeliest] == pytest.approx(-np.sort(-want)[:3], abs=1e-3)
        text.append(token)


def test_a_mask_chooses_among_the_allowed_tokens(new, folder):
    lm, logits, seen = new(stop=[0]), oracle(folder), []

    def allowed(tokens):
        seen.append(tokens)
        ids = np.arange(VOCABULARY)
        return ids == 0 if len(tokens) == 6 else (ids % 2 == len(tokens) % 2) & (ids > 0)

    want = [3]
    for _ in range(6):
        want.append(int(np.where(allowed(want[1:]), logits(want), -np.inf).argmax()))
    seen.clear()
    other, stream = lm.stream([5], 30, stop=()), lm.stream([3], allowed=allowed)
    assert [token for token, _ in zip(stream, other, strict=False)] == want[1:]
    assert stream.finish_reason == "stop" and seen == [want[1:end] for end in range(1, 8)]
    for mask, message in [([True], r"bool\[50\], not bool\[1\]"), ([False] * 50, "and the mask")]:
        with pytest.raises(insitu.Error, match=message):
            next(lm.stream([3], allowed=lambda _, mask=mask: mask))
    with pytest.raises(insitu.Error, match="a beam search gives no log-probabilities"):
        lm.stream([3], num_beams=2, logprobs=0)


def test_more_texts_than_a_step_has_places_for(new):
    prompts = [[token % VOCABULARY, token // VOCABULARY] for token in range(150)]
    lm = new()
    assert lm.generate(prompts, 3) == [list(lm.stream(prompt, 3)) for prompt in prompts]


def test_a_stream_outlives_its_generator(new):
    assert [list(new().stream([1], 5))] == new().generate([[1]], 5)


@pytest.mark.uninstrumented
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_of_fork_generates_while_the_parent_does(new):
    lm, done = new(), threading.Event()
    want = lm.generate([TEXT[:140]], 5)

    def work():
        while not done.is_set():
            lm.generate([TEXT[:300], [1]], 50)

    with ThreadPoolExecutor(2) as pool:
        workers = [pool.submit(work) for _ in range(2)]
        try:
            for _ in range(10):
                if (child := os.fork()) == 0:
                    try:
                        os._exit(lm.generate([TEXT[:140]], 5) != want)
                    finally:
                        os._exit(2)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
    assert [worker.result() for worker in workers] == [None, None]


def test_settings_that_python_wrote_or_windows_saved(tmp_path):
    export("optimum", tmp_path)
    config = {"limit": [0, float("inf")], "name": 'a "NaN"', "max_position_embeddings": 99}
    (tmp_path / "config.json").write_text(json.dumps(config), "utf-8-sig")
    assert insitu.Generator(tmp_path).max_length == 99
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(insitu.Error, match=r"config\.json.*cannot be read"):
        insitu.Generator(tmp_path)


def test_an_export_in_a_subfolder_goes_before_the_weights_beside_it(tmp_path):
    want = greedy(oracle(export("optimum", tmp_path)), [3], 4)
    (tmp_path / "onnx").mkdir()
    (tmp_path / "model.onnx").rename(tmp_path / "onnx/model.onnx")
    (tmp_path / "model.safetensors").touch()
    assert insitu.Generator(tmp_path).generate([[3]], 4) == [want]


def test_a_first_call_whose_caches_do_not_fit_fails_only_its_own_text(tmp_path):
    path = export("merged", tmp_path) / "decoder_model_merged.onnx"
    model = onnx.load(path)
    (table,) = (each for each in model.graph.initializer if each.name == "table")
    rows = onnx.numpy_helper.to_array(table).copy()
    rows[9] *= 1e6
    table.CopyFrom(onnx.numpy_helper.from_array(rows, "table"))
    onnx.save(model, path)
    lm = insitu.Generator(tmp_path, state_dtype="float16", suppress=[9])
    heard = {"sound": np.ones((1, 5, 64), np.float32)}
    # Both start in one step, as the texts of two threads may.
    good, bad = lm.stream([1, 2], 4, heard), lm.stream([9], 4, heard)
    bad._core.read_whole()
    assert [list(good)] == lm.generate([[1, 2]], 4, heard)
    with pytest.raises(insitu.Error, match="past_"):
        next(bad)


def run_example(heading, names):
    manual = (Path(__file__).parents[3] / "docs/generation.md").read_text()
    code = re.search(rf"## {heading}.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    names |= {"np": np, "insitu": insitu}
    exec(code, names)


def test_the_manuals_example_of_streams_runs_as_it_is_printed(new):
    names = {"lm": new(), "prompt": [1, 2]}
    run_example("Streams", names)
    assert len(names["tokens"]) == 8 and all(token % 2 == 0 for token in names["tokens"])
    assert len(names["stream"].logprobs) == 8


def test_the_manuals_own_loop_runs_as_it_is_printed(tmp_path, monkeypatch):
    """Its inputs are those of an export by optimum."""
    path = export("genai", tmp_path / "smol") / "model.onnx"
    want, model = oracle(path.parent)([4, 9]), onnx.load(path)
    model.graph.input.append(
        onnx.helper.make_tensor_value_info("position_ids", 7, ["batch", "count"])
    )
    onnx.save(model, path)
    monkeypatch.chdir(tmp_path)
    names = {"ids": np.array([[4, 9]]), "mask": np.ones((1, 2), int), "at": np.array([[0, 1]])}
    run_example("Writing the loop yourself", names)
    np.testing.assert_allclose(names["logits"][0, 0], want, atol=1e-3)


def test_the_manuals_encoder_inputs_run_as_they_are_printed(tmp_path):
    def renamed(name, front=""):
        folder = export("merged", tmp_path / name, decoder_start_token_id=1, max_new_tokens=3)
        inputs = f"int64[batch, frames] {name}" if front else f"float[batch, frames, 64] {name}"
        body = f"{front or f'sound = Identity({name})'}  last_hidden_state = Tanh(sound)"
        save(
            f"g ({inputs}) => (float[batch, frames, 64] last_hidden_state) {{ {body} }}",
            folder / "encoder_model.onnx",
        )
        return insitu.Generator(folder)

    whisper, t5 = (
        renamed("input_features"),
        renamed("input_ids", "sound = Gather(table, input_ids)"),
    )
    run_example(
        "Folders",
        {"whisper": whisper, "t5": t5, "log_mel": np.ones((1, 5, 64)), "sentence": [3, 4]},
    )
    assert whisper.statistics["steps"] == t5.statistics["steps"] == 3
