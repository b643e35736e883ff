"""Decoders of one layer, in folders as the exporters write them, and ONNX Runtime's texts."""

import json

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

VOCABULARY, WIDTH, POSITIONS = 50, 64, 600
HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'

# Four heads of depth 16 share two heads of keys and values.
GENAI = """
g (int64[batch, count] input_ids, int64[batch, total] attention_mask,
   float[batch, 2, past, depth] past_key, float[batch, 2, past, depth] past_value)
  => (float[batch, count, 50] logits, float[batch, 2, total, depth] present_key,
      float[batch, 2, total, depth] present_value) {
  sum = ReduceSum<keepdims = 0>(attention_mask, one)  last = Sub(sum, one)  lasts = Cast<to = 6>(last)
  length = Shape<start = 1>(attention_mask)  length32 = Cast<to = 6>(length)
  x = Gather(table, input_ids)  q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
  seen, present_key, present_value = com.microsoft.GroupQueryAttention
    <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
    (q, k, v, past_key, past_value, lasts, length32, cosines, sines)
  h = Add(x, seen)  logits = MatMul(h, head)
}"""

# `keys` and `values` are the whole caches, and `start` is a vector of the past's length.
ATTEND = """
  q = MatMul(x, wq)  q4 = Reshape(q, by_heads)  queries = Transpose<perm = [0, 2, 1, 3]>(q4)
  k5 = Unsqueeze({keys}, two)  k6 = Expand(k5, twice)  k7 = Reshape(k6, repeated)
  v5 = Unsqueeze({values}, two)  v6 = Expand(v5, twice)  v7 = Reshape(v6, repeated)
  turned = Transpose<perm = [0, 1, 3, 2]>(k7)  scores = MatMul(queries, turned)
  size = Shape<start = 2>(scores)  lows = Expand(low, size)
  diagonal = Add(start, one)  offset = Squeeze(diagonal)  mask = Trilu(lows, offset)
  masked = Add(scores, mask)  shares = Softmax(masked)  seen = MatMul(shares, v7)
  seen4 = Transpose<perm = [0, 2, 1, 3]>(seen)  seen3 = Reshape(seen4, merged)  h = Add(x, seen3)
"""
PROJECT = """
  k = MatMul(x, wk)  k4 = Reshape(k, by_heads)  {keys} = Transpose<perm = [0, 2, 1, 3]>(k4)
  v = MatMul(x, wv)  v4 = Reshape(v, by_heads)  {values} = Transpose<perm = [0, 2, 1, 3]>(v4)
"""
CACHES = "float[batch, 2, past, 16] past_key, float[batch, 2, past, 16] past_value"
RESULTS = "float[batch, count, 50] logits, float[] present_key, float[] present_value"


def layer(has_past, outputs=("logits", "present_key", "present_value"), heard=""):
    logits, keys, values = outputs
    start = "Shape<start = 2, end = 3>(past_key)" if has_past else "Sub(one, one)"
    text = f"""
      start = {start}  count = Shape<start = 1>(input_ids)  end = Add(start, count)
      places = Slice(positions, start, end)  words = Gather(table, input_ids)  x = Add(words, places)"""
    if has_past:
        text += PROJECT.format(keys="new_k", values="new_v")
        text += f"{keys} = Concat<axis = 2>(past_key, new_k)"
        text += f"  {values} = Concat<axis = 2>(past_value, new_v)"
    else:
        text += PROJECT.format(keys=keys, values=values)
    text += ATTEND.format(keys=keys, values=values)
    if heard:
        text += f"gist = ReduceMean({heard}, one)  informed = Add(h, gist)"
    return text + f"  {logits} = MatMul({'informed' if heard else 'h'}, head)"


OPTIMUM = f"g (int64[batch, count] input_ids, {CACHES}) => ({RESULTS}) {{ {layer(True)} }}"

# The first call works out a cache from the encoder's states, and later ones read only that.
ENCODER = """
g (float[batch, frames, 64] sound) => (float[batch, frames, 64] last_hidden_state) {
  last_hidden_state = Tanh(sound)
}"""
MERGED = f"""
g (int64[batch, count] input_ids, float[batch, frames, 64] encoder_hidden_states, {CACHES},
   float[batch, frames, 64] past_encoder, bool[1] use_cache_branch)
  => ({RESULTS}, float[] present_encoder) {{
  logits, present_key, present_value, present_encoder = If(use_cache_branch) <
    then_branch = later () => (y, ks, vs, e) {{
      e = Constant<value = float[0, 1, 64] {{}}>()  {layer(True, ("y", "ks", "vs"), "past_encoder")} }},
    else_branch = first () => (y, ks, vs, e) {{
      e = MatMul(encoder_hidden_states, wq)  {layer(False, ("y", "ks", "vs"), "e")} }}>
}}"""


def constants():
    random = np.random.default_rng(0)
    shapes = {
        "table": (VOCABULARY, WIDTH), "positions": (POSITIONS, WIDTH), "head": (WIDTH, VOCABULARY),
        "wq": (WIDTH, WIDTH), "wk": (WIDTH, 32), "wv": (WIDTH, 32),
    }  # fmt: skip
    arrays = {
        name: random.standard_normal(shape, np.float32) * (0.15 if name[0] == "w" else 1)
        for name, shape in shapes.items()
    }
    angles = np.arange(POSITIONS, dtype=np.float32)[:, None] * np.float32(0.5) ** np.arange(8)
    lists = {
        "one": [1], "two": [2], "by_heads": [0, 0, -1, 16], "twice": [1, 1, 2, 1, 1],
        "repeated": [0, 4, -1, 16], "merged": [0, 0, WIDTH],
    }  # fmt: skip
    tables = {"cosines": np.cos(angles), "sines": np.sin(angles), "low": np.array(-1e30)}
    return (
        arrays
        | {name: np.array(items) for name, items in lists.items()}
        | {name: np.float32(table) for name, table in tables.items()}
    )


def save(text, path):
    model = onnx.parser.parse_model(HEADER + text)
    for name, array in constants().items():
        if name in text:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(model, path)


def export(kind, folder, **config):
    folder.mkdir(exist_ok=True)
    if kind == "genai":
        save(GENAI, folder / "model.onnx")
        described = {"context_length": POSITIONS, "decoder": {"filename": "model.onnx"}, **config}
        (folder / "genai_config.json").write_text(json.dumps({"model": described}))
        return folder
    if kind == "optimum":
        save(OPTIMUM, folder / "model.onnx")
    else:
        save(ENCODER, folder / "encoder_model.onnx")
        save(MERGED, folder / "decoder_model_merged.onnx")
    described = {"max_position_embeddings": POSITIONS, "is_encoder_decoder": kind == "merged"}
    (folder / "config.json").write_text(json.dumps(described))
    (folder / "generation_config.json").write_text(json.dumps(config))
    return folder


def oracle(folder):
    """The logits after a text, from ONNX Runtime, which reads all of it with no cache."""
    path = next(path for path in folder.glob("*.onnx") if "encoder" not in path.name)
    session = onnxruntime.InferenceSession(path)
    empty = np.zeros((1, 2, 0, 16), np.float32)

    def logits(tokens, sound=np.zeros((1, WIDTH), np.float32)):  # noqa: B008
        available = {
            "input_ids": np.array([tokens]), "attention_mask": np.ones((1, len(tokens)), np.int64),
            "past_key": empty, "past_value": empty, "use_cache_branch": np.array([False]),
            "encoder_hidden_states": np.tanh(sound[None]), "past_encoder": sound[None],
        }  # fmt: skip
        inputs = {port.name: available[port.name] for port in session.get_inputs()}
        return session.run(["logits"], inputs)[0][0, -1]

    return logits


def greedy(logits, prompt, count, *sound):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits(tokens, *sound).argmax()))
    return tokens[len(prompt) :]
