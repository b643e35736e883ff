"""Checkpoints as transformers saves them. tests/torch compares each architecture with it."""

import json
import pickle
import shutil

import ml_dtypes
import numpy as np
import pytest
from decoder_files import LLAMA, first_call, llama_logits, llama_weights, write_checkpoint

import insitu

TOKENS = [5, 17, 3, 79, 0, 42, 8, 8, 61]
QUERY = "model.layers.0.self_attn.q_proj.weight"


def interpreted(folder):
    return insitu.interpret(folder, first_call(folder, TOKENS))["logits"][0]


def assert_logits(result, config, weights):
    np.testing.assert_allclose(result, llama_logits(config, weights, TOKENS), atol=2e-5)


@pytest.mark.parametrize("changes", [{}, {"model_type": "mistral", "sliding_window": 5}])
def test_a_generator_gives_the_tokens_of_the_whole_text(tmp_path, changes):
    config = LLAMA | {"num_hidden_layers": 2} | changes
    text = list(TOKENS)
    for _ in range(12):
        text.append(int(llama_logits(config, llama_weights(config), text)[-1].argmax()))
    generator = insitu.Generator(write_checkpoint(tmp_path, config))
    assert generator.generate([TOKENS], 12) == [text[len(TOKENS) :]]
    assert generator.max_length == config["max_position_embeddings"]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_shards_keep_their_own_type(tmp_path, dtype):
    weights = {name: w.astype(dtype) for name, w in llama_weights().items()}
    folder = write_checkpoint(tmp_path, LLAMA, weights, shards=3)
    assert_logits(interpreted(folder), LLAMA, weights)
    # Wider vectors would pad the last panel of so small a model by a tenth of its weights.
    plan = insitu.explain(folder, cpu="znver3")
    assert plan.weight_bytes < 1.1 * sum(w.nbytes for w in weights.values())


def test_the_weights_can_be_rounded(tmp_path):
    folder = write_checkpoint(tmp_path)
    logits = insitu.interpret(folder, first_call(folder, TOKENS), weights="int8")["logits"][0]
    assert 1e-3 < np.abs(logits - llama_logits(LLAMA, llama_weights(), TOKENS)).max() < 0.2


@pytest.mark.parametrize("kept", ["model.embed_tokens.weight", "lm_head.weight"])
def test_tied_matrices_are_stored_once(tmp_path, kept):
    weights = llama_weights()
    del weights["lm_head.weight"]
    config = LLAMA | {"tie_word_embeddings": True}
    stored = {kept if "embed" in name else name: w for name, w in weights.items()}
    assert_logits(interpreted(write_checkpoint(tmp_path, config, stored)), config, weights)


def test_the_settings_of_generation_come_from_both_files(tmp_path):
    folder = write_checkpoint(tmp_path, LLAMA | {"eos_token_id": 7, "bos_token_id": 3})
    # Windows' editors put a mark before the text.
    (folder / "generation_config.json").write_text('{"eos_token_id": [7, 9]}', "utf-8-sig")
    settings = json.loads(insitu._core.Source.open(str(folder)).generation_settings())
    assert (settings["eos_token_id"], settings["bos_token_id"]) == ([7, 9], 3)


def test_a_model_is_the_bytes_that_its_folder_had(tmp_path):
    folder, cache = write_checkpoint(tmp_path / "model", shards=2), tmp_path / "cache"
    inputs = first_call(folder, TOKENS)
    first = insitu.compile(folder, cache=cache, opt_level=0)
    halved = {name: w / 2 for name, w in llama_weights().items()}
    second = insitu.compile(write_checkpoint(folder, LLAMA, halved, 2), cache=cache, opt_level=0)
    shutil.rmtree(folder)
    assert_logits(second.run(inputs)["logits"][0], LLAMA, halved)
    assert_logits(
        pickle.loads(pickle.dumps(first)).run(inputs)["logits"][0], LLAMA, llama_weights()
    )


def test_the_command_takes_a_folder(tmp_path, command):
    assert "present.0.key" in command("explain", write_checkpoint(tmp_path)).stdout


UNSUPPORTED = [
    ({"model_type": "mamba", "auto_map": {"AutoModel": "own.Model"}}, "architecture 'mamba'"),
    ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type 'dynamic'"),
    ({"hidden_act": "xielu"}, "activation 'xielu'"),
    ({"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
    ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
    ({"layer_types": ["linear_attention"]}, "layer_types"),
    ({"use_bidirectional_attention": True}, "use_bidirectional_attention"),
]


@pytest.mark.parametrize(("changes", "what"), UNSUPPORTED)
def test_what_would_change_the_result_is_refused(tmp_path, changes, what):
    with pytest.raises(insitu.Error, match=f"{what}.* export the model to ONNX") as refusal:
        insitu.compile(write_checkpoint(tmp_path, LLAMA | changes))
    assert refusal.value.code == "unsupported"


def with_weights(changes):
    weights = {name: w for name, w in (llama_weights() | changes).items() if w is not None}
    return lambda folder: write_checkpoint(folder, LLAMA, weights)


def with_config(**changes):
    return lambda folder: write_checkpoint(folder, LLAMA | changes, llama_weights())


def with_file(name, change, shards=1):
    def write(folder):
        file = write_checkpoint(folder, shards=shards) / name
        file.write_bytes(change(file.read_bytes())) if change else file.unlink()

    return write


INDEX = "model.safetensors.index.json"
DAMAGED = {
    f"'{QUERY}' is missing": with_weights({QUERY: None}),
    rf"'{QUERY}' has the shape \[32, 8\]": with_weights({QUERY: np.ones((32, 8), "f4")}),
    f"'{QUERY}' has the type I8": with_weights({QUERY: np.ones((32, 32), "i1")}),
    "'score.weight', for which": with_weights({"score.weight": np.ones((2, 32), "f4")}),
    "'hidden_size' is missing": with_config(hidden_size=None),
    "'vocab_size' must be a whole number": with_config(vocab_size="80"),
    "cannot share 3 heads": with_config(num_key_value_heads=3),
    "'num_hidden_layers' must be at most": with_config(num_hidden_layers=10**9),
    "'model.norm.weight' .* cut short": with_file("model.safetensors", lambda b: b[:-1]),
    "header is cut short": with_file("model.safetensors", lambda b: b[:100]),
    "git lfs pull": with_file("model.safetensors", lambda _: b"version https://git-lfs.github"),
    "its shape and dtype need": with_file("model.safetensors", lambda b: b.replace(b"F32", b"F16")),
    "pytorch_model.bin is never read": with_file("model.safetensors", None),
    "'model-1.safetensors' is missing": with_file("model-1.safetensors", None, 2),
    "not a file in": with_file(INDEX, lambda b: b.replace(b"model-1", b"../model-1"), 2),
    "config.json: .*JSON cannot be read": with_file("config.json", lambda b: b[:-1]),
    "levels deep": with_file("config.json", lambda _: b'{"a":' * 10**5 + b"1" + b"}" * 10**5),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_a_damaged_checkpoint_is_named(tmp_path, message):
    DAMAGED[message](tmp_path)
    with pytest.raises(insitu.Error, match=message):
        insitu.compile(tmp_path)
