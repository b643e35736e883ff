"""Exports trained language and speech models as their users do.

usage: language_models.py OUT NAME...

language_models.sh runs this in the environment that each exporter needs.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from huggingface_hub import snapshot_download

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(repository: str) -> Path:
    files = ["model.safetensors", "*config.json", "tokenizer.json", "special_tokens_map.json"]
    return Path(snapshot_download(repository, allow_patterns=files))


def run(*words: object) -> None:
    subprocess.run([sys.executable, "-m", *map(str, words)], check=True)


def genai(precision: str, folder: Path) -> None:
    places = ["-i", download(SMOL), "-o", folder, "-c", folder / "cache"]
    options = ["--extra_options", "int4_accuracy_level=4", "int4_block_size=32"]
    run("onnxruntime_genai.models.builder", *places, "-p", precision, "-e", "cpu", *options)


def optimum(repository: str, task: str, folder: Path) -> None:
    run("optimum.exporters.onnx", "-m", download(repository), "--task", f"{task}-with-past", folder)


def optimum_int8(folder: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    optimum(SMOL, "text-generation", folder)
    quantize_dynamic(folder / "model.onnx", folder / "int8.onnx", per_channel=True)
    shutil.move(folder / "int8.onnx", folder / "model.onnx")


def for_llama_cpp(folder: Path) -> None:
    """The same weights as GGUF files. They hold no vocabulary, which timing needs not."""
    import gguf
    import llama_cpp
    from safetensors.torch import load_file

    source = download(SMOL)
    config = json.loads((source / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    folder.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(folder / "f16.gguf", "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(source / "model.safetensors").items():
        weight = tensor.float().numpy()
        # llama.cpp rotates neighbours, where the model rotates halves.
        if count := heads.get(name.split(".")[-2]):
            halves = weight.reshape(count, 2, -1, weight.shape[1])
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        stored = weight.astype("f2" if weight.ndim == 2 else "f4")
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for kind in ("Q4_0", "Q8_0", "Q4_K_M"):
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        paths = bytes(folder / "f16.gguf"), bytes(folder / f"{kind}.gguf")
        if llama_cpp.llama_model_quantize(*paths, options):
            raise RuntimeError(f"llama.cpp could not write {kind}")


MODELS: dict[str, Callable[[Path], None]] = {
    "smol_genai_int4": partial(genai, "int4"),
    "smol_genai_float32": partial(genai, "fp32"),
    "smol_optimum_int8": optimum_int8,
    "smol_optimum_float32": partial(optimum, SMOL, "text-generation"),
    "distilgpt2_optimum": partial(optimum, "distilbert/distilgpt2", "text-generation"),
    "t5_optimum": partial(optimum, "google-t5/t5-small", "text2text-generation"),
    "whisper_optimum": partial(optimum, "openai/whisper-tiny", "automatic-speech-recognition"),
    "smol_gguf": for_llama_cpp,
}


def main(out: str, *names: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for name in names:
        # A folder gets its name only when it is whole.
        unfinished = Path(out, f"{name}.partial")
        shutil.rmtree(unfinished, ignore_errors=True)
        MODELS[name](unfinished)
        unfinished.rename(Path(out, name))


if __name__ == "__main__":
    main(*sys.argv[1:])
