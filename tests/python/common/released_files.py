"""Models whose compiled files are kept from each release. Run this to store those of a new one.

usage: released_files.py FOLDER
"""

import pickle
import sys
import tempfile
from pathlib import Path

import onnx.helper
import onnx.parser
from small_decoders import export
from small_models import CLASSIFIER, growing_cache, pattern, sum_along_given_axes

import insitu

HEADER = '<ir_version: 10, opset_import: ["": 18]>\n'
CONTROL_FLOW = """
g (float[n] x, int64 trips, bool negate) => (float[n] y) {
  doubled = Loop(trips, "", x) <body = b (int64 i, bool go, float[n] t) => (bool on, float[n] u) {
    on = Identity(go)
    u = Add(t, t)
  }>
  y = If(negate) <then_branch = t () => (float[n] a) { a = Neg(doubled) },
                  else_branch = e () => (float[n] b) { b = Relu(doubled) }>
}
"""
SIZES_FROM_DATA = """
g (float[n] x) => (int64[1, m] places, float[2] best, int64[2] ranks) <int64[1] k = {2}> {
  places = NonZero(x)
  best, ranks = TopK(x, k)
}
"""
ATTENTION = """
g (float[rows, 16] q, float[16, keys] k, float[keys, 16] v) => (float[rows, 16] y) {
  scores = MatMul(q, k)
  shares = Softmax(scores)
  y = MatMul(shares, v)
}
"""
CARRIED = {"carry": {"cache": "grown"}, "max_dims": {"past": 6}}
CACHE = pattern(1, 2, 3)
BROADCAST = "g (float[n, 4] x, float[m, 4] z) => (float[n, 4] y) { y = Add(x, z) }"
METADATA = {"labels": "cat\ndog"}


def build(source, **options):
    if isinstance(source, str) and "=>" in source:
        source = onnx.parser.parse_model(HEADER + source)
    return insitu.compile(source, cpu="x86-64", threads=2, cache=False, **options)


def session(source, **keywords):
    options = insitu.SessionOptions()
    options.intra_op_num_threads = 2
    options.add_free_dimension_override_by_name("keys", 5)
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    model = onnx.parser.parse_model(HEADER + source)
    onnx.helper.set_model_props(model, METADATA)
    data = model.SerializeToString()
    return insitu.InferenceSession(data, options, cpu="x86-64", cache=False, **keywords)


def generator():
    """It has narrow weights, settings of its own and a kept text, but no code for a batch."""
    with tempfile.TemporaryDirectory() as folder:
        exported = export("genai", Path(folder), eos_token_id=49)
        lm = insitu.Generator(
            exported, 32, suppress=[1], weights="int8", cpu="x86-64", threads=2, cache=False
        )
        return lm, lm.generate([[3, 4]], 8)


def store(folder):
    folder.mkdir(parents=True, exist_ok=True)
    carrying = build(growing_cache(), **CARRIED)
    artifacts = {
        "control-flow": build(CONTROL_FLOW),
        "sizes-from-data": build(SIZES_FROM_DATA),
        "attention": build(ATTENTION),
        "carried": carrying,
        "sanitized": build(CLASSIFIER.read_text(), sanitize=True),
    }
    for name, model in artifacts.items():
        model.save(folder / f"{name}.insitu")
    pickles = {
        "onnx-model": artifacts["control-flow"],
        "relax-model": build(CLASSIFIER.read_text()),
        "loaded-model": insitu.load((folder / "attention.insitu").read_bytes()),
        "deferred-model": build(sum_along_given_axes()),
        "state": (carrying, carrying.new_state({"cache": CACHE})),
        "new-state": (carrying, carrying.new_state()),
        "generator": generator(),
        "session": session(ATTENTION),
        "session-with-variant": session(BROADCAST, variants=[{"m": 1}]),
    }
    for name, value in pickles.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))


if __name__ == "__main__":
    store(Path(sys.argv[1]))
