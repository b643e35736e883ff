"""Small decoders with seeded weights, as checkpoints and as GGUF files, and Llama in NumPy."""

import json

import gguf
import numpy as np
from safetensors.numpy import save_file

LLAMA = {
    "model_type": "llama", "vocab_size": 80, "hidden_size": 32, "intermediate_size": 64,
    "num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2,
    "max_position_embeddings": 64, "rms_norm_eps": 1e-5, "rope_theta": 100.0, "eos_token_id": None,
}  # fmt: skip
GGUF_KEYS = {
    "block_count": "num_hidden_layers", "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size", "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads", "attention.head_count_kv": "num_key_value_heads",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps", "rope.freq_base": "rope_theta",
    "attention.key_length": "head_dim", "attention.value_length": "head_dim",
    "attention.sliding_window": "sliding_window", "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
}  # fmt: skip


def seeded(shapes):
    """Vectors lie about 1, and matrices keep the size of what they multiply."""
    random = np.random.default_rng(0)
    return {
        name: np.float32(
            1 + random.normal(size=shape) / 8
            if len(shape) == 1
            else random.normal(size=shape) / shape[-1] ** 0.5
        )
        for name, shape in shapes.items()
    }


def llama_weights(config=LLAMA):
    width, hidden, words = (config[f"{key}_size"] for key in ("hidden", "intermediate", "vocab"))
    keys = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {
        "input_layernorm": (width,), "post_attention_layernorm": (width,),
        "self_attn.q_proj": (width, width), "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width), "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (hidden, width), "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }  # fmt: skip
    shapes = {"model.embed_tokens": (words, width), "model.norm": (width,)}
    shapes["lm_head"] = (words, width)
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    return seeded({f"{name}.weight": shape for name, shape in shapes.items()})


def rms_norm(x, gains, epsilon=LLAMA["rms_norm_eps"]):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * gains


def llama_logits(config, weights, tokens):
    """In float64. It heeds `sliding_window`, as Mistral does."""
    count, heads = len(tokens), config["num_attention_heads"]
    depth = config["hidden_size"] // heads
    angles = np.arange(count)[:, None] * config["rope_theta"] ** (-np.arange(0, depth, 2) / depth)
    distances = np.arange(count)[:, None] - np.arange(count)
    is_seen = (distances >= 0) & (distances < (config.get("sliding_window") or count))

    def rotated(x):
        turned = (x[..., : depth // 2] + 1j * x[..., depth // 2 :]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    def layer(x, w):
        normed = rms_norm(x, w("input_layernorm"))
        q, k, v = (
            (normed @ w(f"self_attn.{part}_proj").T).reshape(count, -1, depth).swapaxes(0, 1)
            for part in "qkv"
        )
        k, v = (shared.repeat(heads // len(shared), 0) for shared in (k, v))
        shares = is_seen * np.exp(rotated(q) @ rotated(k).swapaxes(1, 2) / depth**0.5)
        seen = shares / shares.sum(-1, keepdims=True) @ v
        x = x + seen.swapaxes(0, 1).reshape(count, -1) @ w("self_attn.o_proj").T
        normed = rms_norm(x, w("post_attention_layernorm"))
        gate, up = (normed @ w(f"mlp.{part}_proj").T for part in ("gate", "up"))
        return x + (gate / (1 + np.exp(-gate)) * up) @ w("mlp.down_proj").T

    wide = {name.removesuffix(".weight"): w.astype("f8") for name, w in weights.items()}
    x = wide["model.embed_tokens"][tokens]
    for number in range(config["num_hidden_layers"]):
        x = layer(x, lambda name, number=number: wide[f"model.layers.{number}.{name}"])
    return rms_norm(x, wide["model.norm"]) @ wide.get("lm_head", wide["model.embed_tokens"]).T


def write_checkpoint(folder, config=LLAMA, weights=None, shards=1):
    weights = llama_weights(config) if weights is None else weights
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        save_file(weights, folder / "model.safetensors")
        return folder
    places = {name: f"model-{i % shards}.safetensors" for i, name in enumerate(weights)}
    for file in set(places.values()):
        save_file({name: weights[name] for name in places if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def as_gguf_tensors(config, weights, architecture="llama"):
    """With the names that the `gguf` package gives them, and Llama's order of rows."""
    (kind,) = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    tensors = {}
    for name, weight in weights.items():
        count = heads.get(name.split(".")[-2]) if architecture == "llama" else None
        pairs = weight.reshape(count, 2, -1, *weight.shape[1:]).swapaxes(1, 2) if count else weight
        tensors[names.get_name(name, (".weight", ".bias"))] = pairs.reshape(weight.shape)
    return tensors


def write_gguf(path, config=LLAMA, tensors=None, keys=(), architecture="llama", **options):
    """A tensor is an array of floats, or a pair of its blocks' bytes and their type."""
    tensors = as_gguf_tensors(config, llama_weights(config)) if tensors is None else tensors
    writer = gguf.GGUFWriter(path, architecture, **options)
    stated = {f"{architecture}.{key}": config.get(name) for key, name in GGUF_KEYS.items()}
    for key, value in (stated | dict(keys)).items():
        if value is not None:
            kind = gguf.GGUFValueType.get_type(value)
            is_count = kind == gguf.GGUFValueType.INT32 and value >= 0
            writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if is_count else kind)
    for name, tensor in tensors.items():
        array, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, array, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_blocks(kind, *shape):
    """Random bits in every field, but for scales of a usual size. Gives them with their type."""
    kind = gguf.GGMLQuantizationType[kind]
    block, size = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(shape)
    blocks = random.integers(0, 256, (*shape[:-1], shape[-1] // block, size), np.uint8)
    count = 2 if kind.name in ("Q4_1", "Q5_1", "Q4_K", "Q5_K") else 1
    first = size - 2 if kind.name == "Q6_K" else 0
    scales = random.normal(size=(*blocks.shape[:-1], count)) / (2000 if block > 32 else 100)
    blocks[..., first : first + 2 * count] = np.float16(scales).view(np.uint8)
    return blocks.reshape(*shape[:-1], -1), kind


def first_call(source, tokens):
    """The inputs that read `tokens` with empty caches."""
    from insitu._source import open_source

    inputs = {"input_ids": np.array([tokens])}
    for name, _, dtype, shape in open_source(source).interface()[0][1:]:
        is_cache = name.startswith("past")
        empty = np.zeros((1, shape[1], 0, shape[3]), dtype) if is_cache else None
        inputs[name] = empty if is_cache else np.arange(len(tokens))[None]
    return inputs
