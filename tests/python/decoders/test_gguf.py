"""GGUF files, as PyPI's `gguf` writes and dequantises them."""

import json
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from decoder_files import (
    LLAMA,
    as_gguf_tensors,
    first_call,
    llama_logits,
    llama_weights,
    random_blocks,
    rms_norm,
    seeded,
    write_gguf,
)

import insitu

TOKENS = [5, 17, 3, 79, 0, 42, 8, 8, 61]
ENCODINGS = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"]
# With equal gains, many of the data would fall on ties when they are rounded to bytes.
GAINS = np.random.default_rng(0).uniform(0.5, 1.5, 512).astype("f4")
TENSORS = as_gguf_tensors(LLAMA, llama_weights())


def interpreted(path):
    return insitu.interpret(path, first_call(path, TOKENS))["logits"][0]


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16"])
def test_floats_give_the_checkpoints_logits(tmp_path, kind):
    kind = gguf.GGMLQuantizationType[kind]
    weights = {n: gguf.dequantize(gguf.quantize(w, kind), kind) for n, w in llama_weights().items()}
    tensors = {
        n: (gguf.quantize(w, kind), kind) for n, w in as_gguf_tensors(LLAMA, weights).items()
    }
    logits = interpreted(write_gguf(tmp_path / "m.gguf", LLAMA, tensors))
    np.testing.assert_allclose(logits, llama_logits(LLAMA, weights, TOKENS), atol=2e-5)


def lookup_and_product(path, kind, words=88):
    """A model whose layer adds nothing, so that it only looks a table up and multiplies by it."""
    config = LLAMA | {
        "vocab_size": words, "hidden_size": 512, "intermediate_size": 1, "head_dim": 2,
        "num_attention_heads": 1, "num_key_value_heads": 1,
    }  # fmt: skip
    shapes = {"attn_norm": 512, "ffn_norm": 512, "attn_output": (512, 2), "ffn_down": (512, 1)}
    shapes |= {f"attn_{part}": (2, 512) for part in "qkv"} | {"ffn_gate": (1, 512)}
    shapes["ffn_up"] = (1, 512)
    tensors = {f"blk.0.{name}.weight": np.zeros(shape, "f4") for name, shape in shapes.items()}
    blocks = random_blocks(kind, words, 512)
    tensors |= {"token_embd.weight": blocks, "output_norm.weight": GAINS}
    return write_gguf(path, config, tensors), blocks


def assert_product(path, blocks, tokens, **options):
    table = np.float64(gguf.dequantize(*blocks))
    data = rms_norm(table[tokens], GAINS).reshape(len(tokens), -1, 32)
    steps = np.abs(data).max(-1, keepdims=True) / 127
    expected = (np.round(data / steps) * steps).reshape(len(tokens), -1) @ table.T
    dims = {"batch_size": 1} | ({"sequence_length": 1} if len(tokens) == 1 else {})
    model = insitu.compile(path, dims=dims, poison=True, threads=2, **options)
    logits = model.run(first_call(path, tokens))["logits"][0]
    assert np.linalg.norm(logits - expected) < 1e-4 * np.linalg.norm(expected)
    return logits


@pytest.mark.parametrize("kind", ENCODINGS)
def test_an_encoding_is_looked_up_and_multiplied(tmp_path, kind):
    path, blocks = lookup_and_product(tmp_path / "m.gguf", kind)
    together = assert_product(path, blocks, TOKENS)
    np.testing.assert_allclose(assert_product(path, blocks, TOKENS[:1]), together[:1], atol=1e-4)


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="it runs AVX2")
@pytest.mark.parametrize("kind", ["Q5_K", "Q6_K"])
@pytest.mark.parametrize(
    ("cpu", "more"), [("x86-64", ""), ("haswell", "+avxvnni"), ("x86-64", "+dotprod")]
)
def test_each_instruction_multiplies_split_codes(tmp_path, monkeypatch, kind, cpu, more):
    if more:
        monkeypatch.setenv("INSITU_PLAN_FOR", more)
    assert_product(*lookup_and_product(tmp_path / "m.gguf", kind), TOKENS, cpu=cpu)


@pytest.mark.parametrize("kind", ENCODINGS)
def test_an_encoding_stays_as_narrow_as_its_file(tmp_path, kind):
    path, (blocks, _) = lookup_and_product(tmp_path / "m.gguf", kind, words=4096)
    # Asking for fewer bits rounds no block again.
    kept = insitu.explain(path, weights="int4").weight_bytes
    assert blocks.nbytes <= kept <= path.stat().st_size


def test_experts_in_blocks_stay_narrow_and_near_their_floats(tmp_path):
    config = LLAMA | {"hidden_size": 256, "intermediate_size": 1, "moe_intermediate_size": 256}
    config |= {"num_experts": 16, "num_experts_per_tok": 2}
    weights = {name: w for name, w in llama_weights(config).items() if "mlp" not in name}
    tensors = as_gguf_tensors(config, weights, "qwen3moe")
    tensors |= seeded({f"blk.0.attn_{part}_norm.weight": (64,) for part in "qk"})
    tensors |= seeded({"blk.0.ffn_gate_inp.weight": (16, 256)})
    kinds = {"gate": "Q4_K", "up": "Q5_0", "down": "Q6_K"}
    blocks = {
        f"blk.0.ffn_{n}_exps.weight": random_blocks(k, 16, 256, 256) for n, k in kinds.items()
    }
    floats = {name: gguf.dequantize(*each) for name, each in blocks.items()}
    narrow = write_gguf(tmp_path / "a.gguf", config, tensors | blocks, architecture="qwen3moe")
    wide = write_gguf(tmp_path / "b.gguf", config, tensors | floats, architecture="qwen3moe")
    model = insitu.compile(narrow, dims={"batch_size": 1}, poison=True)
    logits, expected = model.run(first_call(narrow, TOKENS))["logits"][0], interpreted(wide)
    # The data are rounded to bytes, twice in a row.
    assert np.linalg.norm(logits - expected) < 0.03 * np.linalg.norm(expected)
    # Wider vectors would pad so small a vocabulary past the file's size.
    plan = insitu.explain(narrow, dims={"batch_size": 1}, cpu="znver3")
    assert plan.weight_bytes <= narrow.stat().st_size


def test_a_split_file_is_read_whole(tmp_path):
    write_gguf(tmp_path / "m.gguf", split_max_tensors=5)
    first, second, third = sorted(tmp_path.iterdir())
    expected = llama_logits(LLAMA, llama_weights(), TOKENS)
    np.testing.assert_allclose(interpreted(first), expected, atol=2e-5)
    with pytest.raises(insitu.Error, match=r"part 2 of a split model.*-00001-of-00003\.gguf"):
        insitu.compile(second)
    third.replace(second)
    with pytest.raises(insitu.Error, match="not part 2 of 3"):
        insitu.compile(first)
    second.unlink()
    with pytest.raises(insitu.Error, match=r"ending -00002-of-00003\.gguf"):
        insitu.compile(first)


def test_a_generators_narrow_caches_cannot_overflow(tmp_path):
    weights = llama_weights()
    weights["model.layers.0.self_attn.v_proj.weight"] *= 2**20
    weights["model.layers.0.self_attn.o_proj.weight"] /= 2**20
    text = list(TOKENS)
    for _ in range(8):
        text.append(int(llama_logits(LLAMA, weights, text)[-1].argmax()))
    path = write_gguf(tmp_path / "m.gguf", LLAMA, as_gguf_tensors(LLAMA, weights))
    assert insitu.Generator(path).generate([TOKENS], 8) == [text[len(TOKENS) :]]


def test_the_metadata_and_the_ends_of_turns(tmp_path):
    keys = {
        "tokenizer.ggml.tokens": ["a", "é😀", "<|im_end|>", "</s>"], "tokenizer.ggml.eos_token_id": 3,
        "tokenizer.ggml.scores": [0.5, -1.0], "tokenizer.ggml.add_bos_token": True, "below": -7,
        "general.sampling.temp": 0.5,
    }  # fmt: skip
    path = write_gguf(tmp_path / "m.gguf", keys=keys)
    assert keys.items() <= insitu._core.gguf_metadata(path).items()
    settings = json.loads(insitu._core.Source.open(str(path)).generation_settings())
    expected = {"eos_token_id": [3, 2], "max_position_embeddings": 64, "temperature": 0.5}
    assert (expected | {"state_dtype": "int16"}).items() <= settings.items()


def with_entry(name, at, form, value):
    """Changes a field of a matrix's entry, counted from the end of its name."""

    def write(path):
        data = bytearray(write_gguf(path).read_bytes())
        struct.pack_into(form, data, data.index(name.encode()) + len(name) + at, value)
        path.write_bytes(data)

    return write


def with_bytes(change):
    return lambda path: path.write_bytes(change(write_gguf(path).read_bytes()))


def with_tensors(changes):
    tensors = {name: w for name, w in (TENSORS | changes).items() if w is not None}
    return lambda path: write_gguf(path, LLAMA, tensors)


def with_keys(keys):
    return lambda path: write_gguf(path, keys=keys)


KEY = "blk.0.attn_k.weight"
REFUSED = {
    "'blk.0.ffn_down.weight' .* cut short": with_bytes(lambda b: b[:-1]),
    "ends within the tensor 'token_embd": with_bytes(lambda b: b[: b.index(b"token_embd") + 20]),
    "version 1": with_bytes(lambda b: b[:4] + b"\1" + b[5:]),
    "over the limit": with_bytes(lambda b: b[:8] + b"\xff" * 8 + b[16:]),
    "limit of .* values": with_bytes(lambda b: b[:16] + b"\xff" * 8 + b[24:]),
    f"'{KEY}' is stored twice": with_bytes(lambda b: b.replace(b"attn_v", b"attn_k")),
    f"'{KEY}' has 9 dimensions": with_entry(KEY, 0, "<I", 9),
    f"'{KEY}' has a shape that is too large": with_entry(KEY, 12, "<Q", 2**62),
    f"'{KEY}' has rows of 32 weights, but Q4_K": with_entry(KEY, 20, "<I", 12),
    f"'{KEY}' has the type IQ4_NL, which is not supported": with_entry(KEY, 20, "<I", 20),
    f"'{KEY}' overlaps the tensor 'token_embd": with_entry(KEY, 24, "<Q", 32),
    f"'{KEY}' is at 7": with_entry(KEY, 24, "<Q", 7),
    f"'{KEY}' is missing": with_tensors({KEY: None}),
    rf"'{KEY}' has the shape \[8, 32\]": with_tensors({KEY: TENSORS[KEY][:8]}),
    "'blk.0.attn_sinks.weight', for which": with_tensors(
        {"blk.0.attn_sinks.weight": np.ones(4, "f4")}
    ),
    "'llama.block_count' is missing": with_keys({"llama.block_count": None}),
    "llama.attention.causal=false": with_keys({"llama.attention.causal": False}),
    "architecture 'rwkv7'.* ONNX": lambda path: write_gguf(path, architecture="rwkv7"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_damaged_file_is_named(tmp_path, message):
    REFUSED[message](tmp_path / "m.gguf")
    with pytest.raises(insitu.Error, match=f"m.gguf: .*{message}"):
        insitu.compile(tmp_path / "m.gguf")


def test_no_damage_to_the_header_does_harm(tmp_path):
    path, random = write_gguf(tmp_path / "m.gguf"), np.random.default_rng(0)
    whole, refusals = path.read_bytes(), 0
    for position in random.integers(4, whole.index(b"ffn_down") + 50, 300):
        path.write_bytes(whole[:position] + random.bytes(1) + whole[position + 1 :])
        try:
            interpreted(path)
        except insitu.Error as error:
            assert error.code != "internal"
            refusals += 1
    assert refusals > 200
