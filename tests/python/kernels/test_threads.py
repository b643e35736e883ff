"""A result's bits do not depend on the threads, and a plan has tiles for many."""

import json
import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import interpreted, normal, parse

import insitu

STEP = """
    g (float[1,6,1,64] q, float[1,2,keys,64] k, float[1,2,keys,64] v) => (y) {
      y = Attention(q, k, v)
    }"""
LONG = {"keys": 1024}


def network():
    model = parse("""
        g (float[1,32,40,40] x) => (y) <int64[3] rows = {0, 64, -1}> {
          a = Conv<pads = [1, 1, 1, 1]>(x, first)  b = Relu(a)
          c = Conv<pads = [1, 1, 1, 1]>(b, second)  d = InstanceNormalization(c, gain, gain)
          keys = Reshape(d, rows)  tokens = Transpose<perm = [0, 2, 1]>(keys)
          scores = MatMul(tokens, keys)  shares = Softmax(scores)  y = MatMul(shares, tokens)
        }""")
    for name, shape in {"first": (64, 32, 3, 3), "second": (64, 64, 3, 3), "gain": (64,)}.items():
        model.graph.initializer.append(numpy_helper.from_array(normal(*shape) / 8, name))
    return model


def step_inputs(keys):
    return {"q": normal(1, 6, 1, 64), "k": normal(1, 2, keys, 64), "v": normal(1, 2, keys, 64)}


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setenv("INSITU_CORES", "64")


@pytest.mark.parametrize("case", ["network", "limited", "step"])
def test_the_same_code_and_bits_on_any_count(case, tmp_path):
    model, inputs, options = network(), {"x": normal(1, 32, 40, 40)}, {}
    if case == "limited":
        options = {"max_memory": insitu.explain(model, threads=3).arena_bytes}
    elif case == "step":
        model, inputs, options = parse(STEP, opset=24), step_inputs(3000), {"typical_dims": LONG}
    for threads in (1, 16):
        insitu.compile(model, threads=threads, **options).save(tmp_path / f"{threads}.insitu")
    assert (tmp_path / "1.insitu").read_bytes() == (tmp_path / "16.insitu").read_bytes()
    loaded = (insitu.load(tmp_path / "1.insitu", threads) for threads in (1, 2, 3, 16, 64))
    assert len({each.run(inputs)["y"].tobytes() for each in loaded}) == 1


def test_a_limit_on_memory_bounds_the_threads_wherever_the_model_is_loaded(tmp_path):
    model = network()
    limit = insitu.explain(model, threads=5).arena_bytes
    insitu.compile(model, threads=1, max_memory=limit).save(tmp_path / "m.insitu")
    for plan in (
        insitu.load(tmp_path / "m.insitu").explain(),
        insitu.explain(model, max_memory=limit),
    ):
        assert 5 <= json.loads(plan.json())["threads"] < 64 and plan.arena_bytes <= limit


def test_a_step_splits_a_long_context_between_threads(command, tmp_path):
    onnx.save(parse(STEP, opset=24), tmp_path / "m.onnx")
    tiles = command("opt", tmp_path / "m.onnx", "--typical-dim=keys=1024", "--emit=tiles").stdout
    partial = tiles[tiles.index(".partial = kernel") :]
    assert "keys" in re.search(r"for (.*), on any thread", partial)[1]


@pytest.mark.parametrize("reuse", [True, False])
def test_blocks_of_keys_and_their_rest(reuse):
    model = parse(STEP, opset=24)
    compiled = insitu.compile(model, typical_dims=LONG, threads=3, reuse=reuse, poison=True)
    for keys in (1, 63, 64, 65, 256, 700):
        inputs = step_inputs(keys)
        (want,) = interpreted(model, inputs)
        np.testing.assert_allclose(compiled.run(inputs)["y"], want, atol=2e-6)


def test_a_compile_for_one_thread_has_tiles_for_sixteen(command, tmp_path):
    model = parse("g (float[128,1536] x) => (y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(normal(1536, 384), "w"))
    onnx.save(model, tmp_path / "m.onnx")
    tiles = command(
        "opt", tmp_path / "m.onnx", "--threads=1", "--cpu=znver3", "--emit=tiles"
    ).stdout
    loops = re.search(r"for (.*), on any thread", tiles)[1]
    assert np.prod([int(count) for count in re.findall(r"< (\d+)", loops)]) >= 16
