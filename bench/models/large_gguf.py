"""Writes a decoder of Llama-3.2-1B's shape with random weights, for timing.

Its tensors have the types that llama.cpp's quantiser picks for Q4_K_M. It has no vocabulary.
"""

from pathlib import Path

import gguf
import numpy as np

LAYERS, WIDTH, HIDDEN, HEADS, KEY_HEADS, DEPTH, WORDS = 16, 2048, 8192, 32, 8, 64, 128256


def write_large_gguf(path: Path) -> None:
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_rope_freq_base(5e5)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(WORDS)
    writer.add_tokenizer_model("none")

    def gains(name: str) -> None:
        writer.add_tensor(f"{name}.weight", random.normal(1, 0.1, WIDTH).astype(np.float32))

    def matrix(name: str, rows: int, columns: int, six_bits: bool = False) -> None:
        kind = gguf.GGMLQuantizationType["Q6_K" if six_bits else "Q4_K"]
        shape = (rows, columns // 256, gguf.GGML_QUANT_SIZES[kind][1])
        blocks = random.integers(0, 256, shape, np.uint8)
        # The weights lie about zero. Scales differ, as real ones do, or insitu would keep only one.
        units = random.uniform(0.9, 1.1, (*shape[:2], 1)) / columns**0.5
        if six_bits:
            blocks[..., -2:] = (units / 1400).astype(np.float16).view(np.uint8)
        else:
            blocks[..., :4] = (units * [1 / 250, 7.5 / 250]).astype(np.float16).view(np.uint8)
        writer.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=kind)

    matrix("token_embd", WORDS, WIDTH, six_bits=True)
    gains("output_norm")
    for number in range(LAYERS):
        layer, finer = f"blk.{number}", number % 2 == 0
        gains(f"{layer}.attn_norm")
        gains(f"{layer}.ffn_norm")
        matrix(f"{layer}.attn_q", WIDTH, WIDTH)
        matrix(f"{layer}.attn_k", KEY_HEADS * DEPTH, WIDTH)
        matrix(f"{layer}.attn_v", KEY_HEADS * DEPTH, WIDTH, finer)
        matrix(f"{layer}.attn_output", WIDTH, WIDTH)
        matrix(f"{layer}.ffn_gate", HIDDEN, WIDTH)
        matrix(f"{layer}.ffn_up", HIDDEN, WIDTH)
        matrix(f"{layer}.ffn_down", WIDTH, HIDDEN, finer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
