"""Writes the fuzzers' first inputs, from the project's own models, into a folder for each."""

import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

TESTS = Path(__file__).resolve().parents[1]
sys.path.append(str(TESTS / "python" / "common"))

import aliasing_programs  # noqa: E402
import decoder_files  # noqa: E402
import onnx_models  # noqa: E402
import onnx_operator_table  # noqa: E402
import relax_operator_table  # noqa: E402
import small_models  # noqa: E402

# The fuzzer's inputs grow no longer than its longest seed, and short ones run faster.
MOST_BYTES = 3000


def onnx_seeds():
    yield small_models.dense_layer(small_models.pattern(2, 3))
    yield small_models.growing_cache()
    yield small_models.sum_along_given_axes()
    for operator, arrays, attributes in onnx_operator_table.CASES.values():
        small = [i for i, x in enumerate(arrays) if i > 0 and x is not None and np.size(x) <= 8]
        yield onnx_models.one_node(operator, *arrays, constants=small, **attributes)[0]
    for path in TESTS.glob("python/test_onnx_*.py"):
        for text in re.findall(r'parse\(\s*"""(.*?)"""', path.read_text(), re.DOTALL):
            yield onnx_models.parse(text)


def relax_seeds():
    for path in [*TESTS.rglob("*.relax"), *small_models.EXAMPLES.glob("*.relax")]:
        yield path.read_text()
    yield from map(aliasing_programs.generate, range(10))
    random = np.random.default_rng(0)
    for group in relax_operator_table.GROUPS.values():
        for call in [*group.calls.strip().splitlines(), *group.by_numpy]:
            inputs = {
                name: relax_operator_table.make_input(wanted, group.dtypes[0], random)
                for name, wanted in group.inputs.items()
                if re.search(rf"\b{name}\b", call)
            }
            yield relax_operator_table.program([call.strip()], inputs)


def write_decoders(root: Path) -> None:
    """The smallest that have each kind of layer, so that most changes fall in their headers."""
    sizes = {"vocab_size": 2, "intermediate_size": 1, "num_attention_heads": 1}
    config = decoder_files.LLAMA | sizes | {"hidden_size": 2, "num_key_value_heads": 1}
    weights = decoder_files.llama_weights(config)
    scalings = [
        {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4},
        {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 16},
        {"rope_type": "longrope", "short_factor": [1], "long_factor": [2]},
    ]
    with tempfile.TemporaryDirectory() as folder:
        written = decoder_files.write_checkpoint(Path(folder), config, weights)
        tensors = (written / "model.safetensors").read_bytes()
    for number, kind in enumerate(["llama", "mistral", "qwen3_moe", "gemma3_text", "phi3"]):
        settings = config | {"model_type": kind, "rope_scaling": scalings[number % 3]}
        index = json.dumps({"weight_map": {"a": "b"}}) if number == 1 else ""
        lines = f'{json.dumps(settings)}\n{{"eos_token_id": 1}}\n{index}\n'
        (root / "checkpoint" / kind).write_bytes(lines.encode() + tensors)

    keys = {"tokenizer.ggml.tokens": ["a", "<|end|>"], "llama.rope.scaling.type": "yarn"}
    tensors = decoder_files.as_gguf_tensors(config, weights)
    for kind in ("llama", "gemma3", "phi3"):
        decoder_files.write_gguf(root / "gguf" / kind, config, tensors, keys, kind)
    config |= {"hidden_size": 256, "head_dim": 2}
    for kind in ("Q5_0", "Q8_0", "Q4_K", "Q6_K"):
        tensors = {name: np.ones(256, "f2") for name in tensors if "norm" in name}
        rows = {"token_embd": 2, "blk.0.attn_qkv": 6, "blk.0.ffn_gate": 1, "blk.0.ffn_up": 1}
        tensors |= {
            f"{n}.weight": decoder_files.random_blocks(kind, r, 256) for n, r in rows.items()
        }
        tensors["blk.0.attn_output.weight"] = np.ones((256, 2), "f2")
        tensors["blk.0.ffn_down.weight"] = np.ones((256, 1), "f2")
        decoder_files.write_gguf(root / "gguf" / kind, config, tensors)


def main(root: Path) -> None:
    for name in ("artifact", "checkpoint", "gguf", "npy", "onnx", "relax"):
        (root / name).mkdir(parents=True, exist_ok=True)
    write_decoders(root)

    whole = (TESTS / "data/dense-version-2.insitu").read_bytes()
    table = whole[64 : 64 + int.from_bytes(whole[16:24], "little")]
    (root / "artifact/whole").write_bytes(whole)
    # The table ends with the count of constants and the size of the one that it has.
    (root / "artifact/table").write_bytes(table[:-16] + bytes(8))

    x = small_models.pattern(2, 3)
    np.save(root / "npy/plain.npy", x)
    np.save(root / "npy/fortran.npy", np.asfortranarray(x.astype(">i8")))
    np.savez_compressed(root / "npy/two.npz", x=x, mask=x > 0)

    seeds = {
        "onnx": [model.SerializeToString() for model in onnx_seeds()],
        "relax": [text.encode() for text in relax_seeds()],
    }
    for name, files in seeds.items():
        for number, contents in enumerate(files):
            if len(contents) <= MOST_BYTES:
                (root / name / str(number)).write_bytes(contents)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
