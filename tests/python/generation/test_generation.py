"""Generating tokens from exporters' folders, and the options of `compile` that it builds on."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx_models import normal, parse
from small_decoders import VOCABULARY, WIDTH, export, greedy, oracle
from small_models import resident_bytes

import insitu

LONG = np.random.default_rng(1).integers(0, VOCABULARY, 300).tolist()
PROMPTS = [LONG[:7], [3], LONG, LONG[:3], LONG[:295]]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("exports")
    return {kind: export(kind, root / kind) for kind in ("genai", "optimum", "merged")}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def lm(folders, cache):
    return insitu.Generator(folders["genai"], cache=cache)


@pytest.fixture(scope="module")
def logits(folders):
    return oracle(folders["genai"])


@pytest.mark.parametrize("kind", ["genai", "optimum"])
def test_greedy_tokens_alone_and_in_a_ragged_batch(folders, cache, kind):
    lm = insitu.Generator(folders[kind], cache=cache)
    expected = [greedy(oracle(folders[kind]), prompt, 12) for prompt in PROMPTS]
    assert len({*expected[0], *expected[2]}) > 4
    assert [list(lm.stream(prompt, max_new_tokens=12)) for prompt in PROMPTS] == expected
    assert lm.generate(PROMPTS, max_new_tokens=12) == expected


def test_an_encoder_and_a_merged_decoder(folders):
    lm = insitu.Generator(folders["merged"])
    prompts, sounds = [[1, 2, 3], [1], [4, 5]], normal(3, 5, WIDTH) * 3
    logits = oracle(folders["merged"])
    expected = [greedy(logits, p, 8, sound) for p, sound in zip(prompts, sounds, strict=True)]
    assert lm.generate(prompts, 8, encoder_inputs={"sound": sounds}) == expected
    assert list(lm.stream(prompts[0], 8, {"sound": sounds[:1]})) == expected[0]
    assert lm.generate(prompts, 8, {"sound": sounds[1:2]})[1] == expected[1]
    with pytest.raises(insitu.Error, match=r"needs encoder_inputs: a dict of \['sound'\]"):
        lm.generate(prompts)
    with pytest.raises(insitu.Error, match="2 rows, but there are 3 prompts"):
        lm.generate(prompts, encoder_inputs={"sound": sounds[:2]})


def test_streams_interleave_and_threads_share_a_generator(lm, logits):
    expected = [greedy(logits, prompt, 6) for prompt in PROMPTS]
    pairs = zip(*(lm.stream(prompt, 6) for prompt in PROMPTS), strict=True)
    assert [list(tokens) for tokens in zip(*pairs, strict=True)] == expected
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda prompt: lm.generate([prompt], 6)[0], PROMPTS)) == expected


def test_the_exports_own_tokens_stop_a_text_or_are_suppressed(folders, logits, cache, tmp_path):
    free = greedy(logits, [3], 12)
    last = max(free, key=free.index)
    lm = insitu.Generator(export("genai", tmp_path, eos_token_id=[last]), cache=cache)
    assert lm.generate([[3], [3]], 12) == [free[: free.index(last)]] * 2
    assert lm.generate([[3]], 12, stop=()) == [free]
    (tmp_path / "generation_config.json").write_text(json.dumps({"suppress_tokens": free[:1]}))
    lm = insitu.Generator(tmp_path, stop=(), cache=cache)
    (tokens,) = lm.generate([[3]], 12)
    assert tokens[0] == np.argsort(logits([3]))[-2] and free[0] not in tokens
    assert lm.generate([[3]], 12, suppress=()) == [free]


def test_a_text_ends_at_the_models_last_position(folders, cache, logits):
    lm = insitu.Generator(folders["genai"], max_length=10**6, cache=cache)
    assert lm.max_length == 600
    prompts = [(LONG * 2)[:count] for count in (599, 596)]
    assert lm.generate(prompts) == [greedy(logits, p, 600 - len(p)) for p in prompts]


@pytest.mark.parametrize("settings", [{}, {"top_k": 3}, {"top_p": 0.7}, {"top_k": 8, "top_p": 0.5}])
def test_samples_follow_the_distribution(lm, logits, settings):
    scores = logits([3]).astype(np.float64) / 6
    order = np.argsort(-scores)[: settings.get("top_k")]
    shares = np.exp(scores[order]) / np.exp(scores[order]).sum()
    shares[shares.cumsum() - shares >= settings.get("top_p", 2)] = 0
    expected = np.zeros(VOCABULARY)
    expected[order] = shares / shares.sum()
    drawn = [next(lm.stream([3], temperature=6, seed=seed, **settings)) for seed in range(1000)]
    found = np.bincount(drawn, minlength=VOCABULARY) / len(drawn)
    assert not found[expected == 0].any() and np.abs(found - expected).max() < 0.05


def test_a_seed_repeats_samples(lm):
    first, again, other = (lm.generate([[3]] * 2, 20, temperature=9, seed=s) for s in (1, 1, 2))
    assert first == again != other and first[0] != first[1]
    assert list(lm.stream([3], 20, temperature=9, seed=1)) == first[0]


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ([1, 50], {}, "token 50, at position 1 of the prompt, is out of range"),
        ([-1], {}, "token -1"),
        ([], {}, "the prompt is empty"),
        ("text", {}, "must be a list of token ids"),
        ([1.5], {}, "must be a list of token ids"),
        ([1] * 600, {}, "600 tokens.*max_length of 600"),
        ([1], {"max_new_tokens": -1}, "max_new_tokens"),
        ([1], {"temperature": -1}, "temperature"),
        ([1], {"top_p": 0}, "top_p"),
        ([1], {"stop": [99]}, "token 99, at position 0 of stop"),
        ([1], {"suppress": range(VOCABULARY)}, "no token to choose"),
        ([1], {"encoder_inputs": {}}, "has no encoder"),
    ],
)
def test_bad_input_is_named_at_once(lm, logits, prompt, settings, message):
    with pytest.raises(insitu.Error, match=message):
        lm.stream(prompt, **settings)
    assert lm.generate([[1, 2]], 2) == [greedy(logits, [1, 2], 2)]


@pytest.mark.parametrize(
    ("kind", "file"),
    [
        ("genai", "model.onnx"),
        ("genai", "genai_config.json"),
        ("optimum", "model.onnx"),
        ("merged", "encoder_model.onnx"),
        ("merged", "decoder_model_merged.onnx"),
    ],
)
def test_a_missing_file_is_named(folders, tmp_path, kind, file):
    shutil.copytree(folders[kind], tmp_path / "copy", ignore=shutil.ignore_patterns(file))
    with pytest.raises(insitu.Error, match=f"copy lacks {file}"):
        insitu.Generator(tmp_path / "copy")


@pytest.mark.parametrize(
    ("kind", "options"),
    [("genai", {"sanitize": True}), ("optimum", {}), ("genai", {"opt_level": 0, "reuse": False})],
)
def test_caches_of_16_bits_and_the_last_position(folders, kind, options):
    model = insitu.compile(
        folders[kind] / "model.onnx", carry="auto", state_dtype="float16", last_position=["logits"],
        poison=True, **options,
    )  # fmt: skip
    state, logits = model.new_state(), oracle(folders[kind])
    for start, end in ((0, 4), (4, 5), (5, 140), (140, 141)):
        inputs = {"input_ids": [LONG[start:end]], "attention_mask": np.ones((1, end), np.int64)}
        got = model.run(
            {k: np.array(v) for k, v in inputs.items() if k in model.input_names}, state
        )
        assert got["logits"].shape == (1, 1, VOCABULARY)
        np.testing.assert_allclose(got["logits"][0, 0], logits(LONG[:end]), atol=0.05)
    assert state["past_key"].dtype == np.float16 and state.length == 141


def test_only_the_last_positions_logits_are_computed(command, folders):
    def flops(*flags):
        words = (
            "--carry=auto",
            "--at=count=64",
            "--at=past=0",
            "--profile",
            "--json",
            "--repeat=1",
        )
        report = json.loads(
            command("bench", folders["genai"] / "model.onnx", *words, *flags).stdout
        )
        return sum(kernel["flops"] for kernel in report["kernels"])

    assert flops() - flops("--last-position=logits") >= 63 * 2 * WIDTH * VOCABULARY


@pytest.mark.parametrize("cpu", ["znver3", "znver4", "icelake-server"])
def test_a_step_reads_a_groups_keys_once(command, tmp_path, cpu):
    step = parse("""
        g (float[1,9,1,64] q, float[1,3,1,64] k, float[1,3,1,64] v,
           float[1,3,past,64] past_key, float[1,3,past,64] past_value)
          => (y, present_key, present_value) {
          present_key = Concat<axis = 2>(past_key, k)
          present_value = Concat<axis = 2>(past_value, v)
          seen = Attention(q, present_key, present_value)
          y = ReduceSum(seen)
        }""", 23)  # fmt: skip
    onnx.save(step, tmp_path / "step.onnx")
    flags = ("--carry=auto", "--threads=2", f"--cpu={cpu}", "--target=x86_64-linux-gnu")
    text = command("opt", tmp_path / "step.onnx", *flags, "--emit=tiles").stdout
    streams = [line for line in text.splitlines() if "streaming" in line]
    # Each tile has all three heads of its groups, as the rows of both products.
    scores, values = streams
    assert ", 0:3, 0:1, " in scores and "rows [0, 2, 3]" in scores
    # The blocks of keys are an axis before them.
    assert ", 0:3, 0:1, " in values and "rows [0, 3, 4]" in values


def test_ctrl_c_stops_a_generation(lm, logits):
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
            for _ in range(1000):
                lm.generate([[3]])
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert lm.generate([[3, 4]], 4) == [greedy(logits, [3, 4], 4)]


@pytest.mark.uninstrumented
def test_a_generous_bound_costs_no_memory(folders):
    model = insitu.compile(
        folders["optimum"] / "model.onnx",
        carry="auto",
        dims={"count": 1},
        max_dims={"past": 200_000},
    )
    before, state = resident_bytes(), model.new_state()
    model.run({"input_ids": np.array([[1]])}, state)
    assert state.nbytes > 48 << 20 and resident_bytes() - before < 2 << 20


def test_the_first_batch_is_of_the_model_that_was_loaded(folders, logits, tmp_path, monkeypatch):
    shutil.copytree(folders["genai"], tmp_path / "lm")
    monkeypatch.chdir(tmp_path)
    lm = insitu.Generator("lm", cache="cache")
    shutil.rmtree("lm")
    monkeypatch.chdir("cache")
    prompts = [LONG[:3], LONG[3:6]]
    assert lm.generate(prompts, 6) == [greedy(logits, prompt, 6) for prompt in prompts]


def test_a_model_with_no_caches_has_nothing_to_carry(folders):
    with pytest.raises(insitu.Error, match="no input is named as a cache is"):
        insitu.compile(folders["merged"] / "encoder_model.onnx", carry="auto")
