"""A text follows from its own prompt, and from the settings of its export and of its call."""

import itertools
import json
import os
import pickle
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tokenizers
from onnx import numpy_helper
from onnx_models import normal
from onnxruntime.quantization import quantize_dynamic
from small_decoders import GENAI, HEADER, VOCABULARY, WIDTH, constants, export, greedy, oracle

import insitu

TEXT = np.random.default_rng(1).integers(0, VOCABULARY - 1, 400).tolist()
RESULTS = "(float[b, n, {0}] logits, float[b, 1, t, {0}] present_key)"
ROWS = "logits = Gather(table, input_ids)  key = Unsqueeze(logits, one)"


def write_model(path, text, **weights):
    model = onnx.parser.parse_model(HEADER + text)
    for name, array in weights.items():
        if name in text:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, path)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def chain(tmp_path, cache):
    """Makes a generator whose logits are the table's row for the last token."""

    def make(table, has_encoder=False, options=(), **config):
        table = np.float32(table)
        size, weights = len(table), {"table": table, "one": [1]}
        files = {
            "decoder_with_past_model" if has_encoder else "model": f"""
              g (int64[b, n] input_ids, float[b, 1, p, {size}] past_key) => {RESULTS.format(size)}
                {{ {ROWS}  present_key = Concat<axis = 2>(past_key, key) }}"""
        }
        if has_encoder:
            files["encoder_model"] = f"""g (float[b, {size}] x) => (float[b, 1, {size}]
              last_hidden_state) {{ last_hidden_state = Unsqueeze(x, one) }}"""
            files["decoder_model"] = f"""
              g (int64[b, n] input_ids, float[b, 1, {size}] encoder_hidden_states)
                => {RESULTS.format(size)} {{ rows = Gather(table, input_ids)
                logits = Add(rows, encoder_hidden_states)  present_key = Unsqueeze(rows, one) }}"""
        for name, text in files.items():
            write_model(tmp_path / f"{name}.onnx", text, **weights)
        (tmp_path / "config.json").write_text(json.dumps({"is_encoder_decoder": has_encoder}))
        (tmp_path / "generation_config.json").write_text(json.dumps(config))
        return insitu.Generator(tmp_path, cache=cache, **dict(options))

    return make


# After any token, 5 is the likeliest, then 6, then 7, and then 4.
FALLING = [[0, 0, 0, 0, 1, 2, 1.9, 1.8]] * 8


@pytest.mark.parametrize(
    ("config", "want", "off"),
    [
        ({"repetition_penalty": 1.5}, [5, 6, 7, 5, 5], 1),
        ({"no_repeat_ngram_size": 1}, [5, 6, 7, 4, 0], 0),
        ({"no_repeat_ngram_size": 2}, [5, 5, 6, 5, 7], 0),
        ({"bad_words_ids": [[5, 5], [1, 5], [99]]}, [6, 5, 6, 5, 6], []),
        ({"forced_bos_token_id": 3}, [3, 5, 5, 5, 5], []),
        ({"forced_eos_token_id": 2}, [5, 5, 5, 5, 2], []),
        ({"begin_suppress_tokens": [5]}, [6, 5, 5, 5, 5], []),
    ],
)
def test_the_exports_rules_hold_until_a_call_changes_them(chain, config, want, off):
    lm = chain(FALLING, **config)
    assert lm.generate([[1], [1]], 5) == [want, want]
    assert lm.generate([[1]], 5, **dict.fromkeys(config, off)) == [[5] * 5]


def test_penalties_and_biases_as_a_server_takes_them(chain):
    lm = chain(FALLING)
    assert lm.generate([[5]], 5, presence_penalty=0.5) == [[5, 6, 7, 5, 5]]
    assert lm.generate([[5]], 5, frequency_penalty=0.15) == [[5, 6, 5, 7, 6]]
    assert lm.generate([[5]], 2, logit_bias={np.int64(2): 3, 5: -100}) == [[2, 2]]
    for bias in ({8: 1}, {"five": 1}, {1: 101}, [1]):
        with pytest.raises(insitu.Error, match="logit_bias"):
            lm.stream([5], logit_bias=bias)


def test_least_and_greatest_lengths(chain):
    lm = chain(FALLING, eos_token_id=5, min_length=4)
    assert lm.generate([[1], [1, 1], [1] * 4], 9) == [[6] * 3, [6] * 2, []]
    assert lm.generate([[1] * 4], 9, min_new_tokens=2) == [[6, 6]]
    lm = chain(FALLING, max_new_tokens=3)
    assert [len(lm.generate([[1]], most)[0]) for most in (None, 7)] == [3, 7]
    lm = chain(FALLING, has_encoder=True, max_length=6, decoder_start_token_id=1)
    silence = {"x": np.zeros((1, 8))}
    assert [len(lm.generate([[]], most, silence)[0]) for most in (None, 9)] == [5, 9]


def test_an_export_that_samples(chain):
    lm = chain(FALLING, do_sample=True, temperature=0.7, top_k=3)
    assert set(lm.stream([1], 200)) == {5, 6, 7}
    assert set(lm.stream([1], 200, top_k=2)) == set(lm.stream([1], 200, min_p=0.8)) == {5, 6}
    assert set(lm.stream([1], 50, temperature=0)) == set(lm.stream([1], 50, do_sample=False)) == {5}


def test_a_temperature_samples_whatever_a_greedy_export_says(chain):
    lm = chain(FALLING, do_sample=False, top_k=1, temperature=0.01, num_beams=3)
    assert len(set(lm.stream([1], 400, temperature=5, seed=0))) == 8
    lm = chain(FALLING, options={"do_sample": False})
    assert len(set(lm.stream([1], 400, temperature=5, seed=0))) == 8


def test_a_setting_that_is_lacking_or_wrong_is_named(chain):
    with pytest.raises(insitu.Error, match="export's guidance_scale is not supported"):
        chain(FALLING, guidance_scale=3)
    with pytest.raises(insitu.Error, match="export's num_beams must be a whole number"):
        chain(FALLING, num_beams="four")
    with pytest.raises(insitu.Error, match="give num_beams=1 or do_sample=False"):
        chain(FALLING, num_beams=2, do_sample=True)
    lm = chain(FALLING, guidance_scale=3, typical_p=0.5, options={"guidance_scale": False})
    assert lm.generate([[1]], 2) == [[5, 5]]
    for settings, message in [
        ({"temperature": 1}, "typical_p is not supported"),
        ({"temperature": float("nan")}, "temperature cannot be nan"),
        ({"seed": 2**64}, "seed must be"),
        ({"stop": "end"}, "stop must be a list of token ids"),
        ({"language": "de"}, "no lang_to_id"),
        ({"no_repeat_ngram_size": 1, "num_beams": 2}, "no token to choose"),
    ]:
        with pytest.raises(insitu.Error, match=message):
            lm.generate([[1]], 9, **settings)
    with pytest.raises(TypeError, match="no setting 'beams'"):
        lm.generate([[1]], beams=2)


@pytest.mark.parametrize("penalty", [0, 1, 2])
def test_enough_beams_find_the_best_of_all_texts(chain, penalty):
    table = np.random.default_rng(penalty).standard_normal((4, 4)) * 2
    shares = table - np.log(np.exp(table).sum(1, keepdims=True))
    lm = chain(table, eos_token_id=0, num_beams=128, length_penalty=penalty, early_stopping="never")
    texts = [
        text
        for length in range(1, 5)
        for text in itertools.product(range(4), repeat=length)
        if 0 not in text[:-1] and (text[-1] == 0 or length == 4)
    ]
    for first in range(4):
        scores = [shares[(first, *t[:-1]), t].sum() / len(t) ** penalty for t in texts]
        best = [token for token in texts[np.argmax(scores)] if token != 0]
        assert list(lm.stream([first], 4)) == best


@pytest.mark.parametrize("kind", ["genai", "merged"])
def test_each_beam_keeps_its_own_caches(tmp_path, cache, kind):
    lm = insitu.Generator(export(kind, tmp_path), cache=cache)
    sounds = [normal(5, WIDTH)] if kind == "merged" else []
    logits, beams = oracle(tmp_path), [(0.0, TEXT[:5])]
    for _ in range(8):
        grown = []
        for score, text in beams:
            row = np.float64(logits(text, *sounds))
            row -= np.logaddexp.reduce(row)
            grown += [(score + row[token], [*text, token]) for token in range(VOCABULARY)]
        beams = sorted(grown, reverse=True)[:3]
    heard = {"sound": sounds} if sounds else None
    assert lm.generate([TEXT[:5]], 8, heard, num_beams=3) == [beams[0][1][5:]]


ENGLISH_WORD, GERMAN_WORD, END, START, EN, DE, TRANSLATE, TRANSCRIBE, NO_TIMES, TIME = range(10)
WHISPER = {
    "decoder_start_token_id": START, "eos_token_id": END, "no_timestamps_token_id": NO_TIMES,
    "forced_decoder_ids": [[1, None], [2, TRANSCRIBE]], "suppress_tokens": [START, TRANSCRIBE],
    "lang_to_id": {"<|en|>": EN, "<|de|>": DE}, "max_initial_timestamp_index": 1,
    "task_to_id": {"transcribe": TRANSCRIBE, "translate": TRANSLATE},
}  # fmt: skip


def test_whisper_starts_with_its_language_and_task(chain):
    lm = chain(np.eye(14)[[END] * 14], has_encoder=True, **WHISPER)
    sounds = {"x": np.eye(14)[[DE, EN]] / 2}
    for settings, want in [
        ({}, [[START, DE, TRANSCRIBE, NO_TIMES], [START, EN, TRANSCRIBE, NO_TIMES]]),
        ({"language": "de"}, [[START, DE, TRANSCRIBE, NO_TIMES]] * 2),
        ({"language": "<|en|>", "task": "translate"}, [[START, EN, TRANSLATE, NO_TIMES]] * 2),
    ]:
        assert lm.generate([[], []], 3, sounds, **settings) == [[], []]
        assert [lm.stream([], 3, {"x": x[None]}, **settings).prompt for x in sounds["x"]] == want
    with pytest.raises(insitu.Error, match="language must be a key of the export's lang_to_id"):
        lm.generate([[], []], 3, sounds, language="Klingon")


def test_whispers_times_come_in_pairs_and_in_order(chain):
    table = np.zeros((14, 14))
    table[:, TIME:], table[:, ENGLISH_WORD] = [9, 8, 7, 6, 5], 1
    lm = chain(table, has_encoder=True, **WHISPER)
    (got,) = lm.generate([[]], 7, {"x": np.zeros((1, 14))}, return_timestamps=True)
    assert got == [TIME, ENGLISH_WORD, TIME + 1, TIME + 1, ENGLISH_WORD, TIME + 2, TIME + 2]


def genai_folder(folder, text, decoder=(), **changes):
    write_model(folder / "model.onnx", text, **constants() | changes)
    described = {"context_length": 600, "decoder": {"filename": "model.onnx", **dict(decoder)}}
    (folder / "genai_config.json").write_text(json.dumps({"model": described}))
    return folder


def test_a_quantised_text_does_not_depend_on_earlier_texts_or_on_its_batch(tmp_path):
    table = constants()["table"]
    table[-1] *= 20
    path = genai_folder(tmp_path, GENAI, table=table) / "model.onnx"
    quantize_dynamic(
        path, path, op_types_to_quantize=["MatMul"], extra_options={"DefaultTensorType": 1}
    )
    lm = insitu.Generator(tmp_path, suppress=[VOCABULARY - 1])
    for shared in (TEXT[:20], TEXT[:150]):
        prompts = [[*shared, token, token] for token in range(1, 7)]
        alone = [pickle.loads(pickle.dumps(lm)).generate([prompt], 8)[0] for prompt in prompts]
        loud = [*shared, 0, VOCABULARY - 1]
        assert [lm.generate([loud], 1) and lm.generate([p], 8)[0] for p in prompts] == alone
        assert lm.generate([loud, *prompts], 8)[1:] == alone


def test_caches_are_as_wide_as_the_file_says(tmp_path):
    folder = genai_folder(tmp_path, GENAI, wv=constants()["wv"] * 1e5)
    model = insitu.compile(folder / "model.onnx", carry="auto", weights="int8")
    assert {port.dtype for port in model.inputs if port.carried} == {"float32"}
    assert len(insitu.Generator(folder, weights="int8").generate([TEXT[:9]], 4)[0]) == 4
    with pytest.raises(insitu.Error, match="too large for float16"):
        insitu.Generator(folder, state_dtype="float16").generate([TEXT[:9]], 4)


@pytest.mark.parametrize("test", ["Greater(length, switch)", "LessOrEqual(next, length)"])
def test_a_text_past_a_switch_of_rotary_tables_is_read_with_the_long_one(tmp_path, test):
    choice = f"""is_long = {test}  c, s = If(is_long) <
      then_branch = long () => (a, b) {{ a = Identity(slow_cosines)  b = Identity(slow_sines) }},
      else_branch = short () => (a, b) {{ a = Identity(cosines)  b = Identity(sines) }}>
      x = Gather"""
    text = GENAI.replace("cosines, sines", "c, s").replace("x = Gather", choice)
    angles = np.float32(np.arange(600)[:, None] * 0.5 ** np.arange(8) / 9)
    slow = {"slow_cosines": np.cos(angles), "slow_sines": np.sin(angles)}
    wide = constants()["wv"] * 10
    genai_folder(tmp_path, text, switch=[256], next=[257], wv=wide, **slow)
    lm, logits = insitu.Generator(tmp_path), oracle(tmp_path)
    prompts = [TEXT[:length] for length in (200, 300, 254, 390, 256, 257)]
    want = [greedy(logits, prompt, 5) for prompt in prompts]
    assert [list(lm.stream(prompt, 5)) for prompt in prompts] == want
    assert lm.generate(prompts, 5) == want


def test_ports_have_the_names_that_the_export_gives(tmp_path, cache):
    names = {
        "input_ids": "ids", "attention_mask": "mask", "logits": "scores_out", "past_key": "k0_in",
        "past_value": "v0_in", "present_key": "k0_out", "present_value": "v0_out",
    }  # fmt: skip
    text = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), GENAI.replace("depth", "16"))
    ports = {
        "inputs": {"input_ids": "ids", "attention_mask": "mask"}
        | {"past_key_names": "k%d_in", "past_value_names": "v%d_in"},
        "outputs": {"logits": "scores_out"}
        | {"present_key_names": "k%d_out", "present_value_names": "v%d_out"},
    }
    lm = insitu.Generator(genai_folder(tmp_path, text, ports))
    logits, prompts = oracle(export("genai", tmp_path / "plain")), [TEXT[:140], TEXT[1:139]]
    assert lm.generate(prompts, 5) == [greedy(logits, prompt, 5) for prompt in prompts]


def test_a_batch_with_keys_and_values_in_one_cache(tmp_path):
    text = """
      g (int64[b, n] input_ids, float[2, b, 1, p, 9] past_0)
        => (float[b, n, 9] logits, float[2, b, 1, t, 9] present_0) {
        rows = Gather<axis = 1>(pair, input_ids)  new = Unsqueeze(rows, two)
        present_0 = Concat<axis = 3>(past_0, new)  total = ReduceSum<keepdims = 0>(present_0, axes)
        own = ReduceSum<keepdims = 0>(rows, zero)  spread = Unsqueeze(total, one)
        logits = Mul(own, spread) }"""
    genai_folder(tmp_path, text, pair=normal(2, 9, 9), zero=[0], axes=[0, 2, 3])
    session, prompts = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        [[1, 2], [4, 5], [7, 8]],
    )

    def logits(tokens):
        none = np.zeros((2, 1, 1, 0, 9), np.float32)
        return session.run(["logits"], {"input_ids": np.array([tokens]), "past_0": none})[0][0, -1]

    want = [greedy(logits, prompt, 4) for prompt in prompts]
    assert insitu.Generator(tmp_path).generate(prompts, 4) == want


@pytest.mark.uninstrumented
def test_a_bound_past_the_machines_memory_is_free(tmp_path):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if Path("/proc/sys/vm/overcommit_memory").read_text().strip() == "2":
        pytest.skip("this machine counts every address against its memory")
    path = export("optimum", tmp_path) / "model.onnx"
    bound = min(memory // 128, 2**31 - 2)
    model = insitu.compile(
        path, carry="auto", dims={"batch": 8, "count": 1}, max_dims={"past": bound}
    )
    state = model.new_state()
    model.run({"input_ids": np.ones((8, 1), np.int64)}, state)
    assert state.nbytes > memory and state.length == 1


def test_the_manuals_first_example_runs_as_it_is_printed(tmp_path, monkeypatch, capsys):
    words = ["The", "capital", "of", "France", "is"]
    vocabulary = {word: i for i, word in enumerate(words + [f"w{i}" for i in range(45)])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(export("optimum", tmp_path / "smol") / "tokenizer.json"))
    manual = (Path(__file__).parents[3] / "docs/generation.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    want = greedy(oracle(tmp_path / "smol"), range(5), 20)
    assert capsys.readouterr().out == "".join(list(vocabulary)[token] for token in want)
