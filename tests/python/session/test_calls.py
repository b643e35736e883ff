"""What a call accepts, refuses and leaves behind."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from small_models import (
    CLASSIFIER,
    TWO_VIEWS,
    TWO_VIEWS_RESULT,
    classify,
    onnx_model,
    pattern,
    relax,
    resident_bytes,
    sum_along_given_axes,
)

import insitu

LONG = "INSITU_LONG_TESTS" in os.environ
MATRIX = (("n", "m"), "float32")


@pytest.fixture(scope="module")
def subtract():
    return insitu.compile(relax("a - b", a=MATRIX, b=MATRIX), max_dims={"n": 100}, poison=True)


@pytest.fixture(scope="module")
def classifier():
    return insitu.compile(CLASSIFIER, threads=3)


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        unaligned,
        OnlyDlpack,
        memoryview,
        lambda a: a.astype(">f4"),
        lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: np.asfortranarray(a.astype(">f4")),
    ],
)
def test_an_input_may_have_any_layout(subtract, arrange):
    a, b = np.random.default_rng(0).normal(size=(70, 19)).astype("f4"), pattern(1, 19)
    result = subtract.run({"a": arrange(a), "b": np.broadcast_to(b, a.shape)})
    np.testing.assert_array_equal(result["output0"], a - b)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": pattern(2, 3)}, "input 'b' is missing"),
        ({"a": pattern(2, 3), "bb": pattern(2, 3)}, "no input named 'bb'; did you mean 'b'"),
        (
            {"a": np.zeros((2, 3)), "b": pattern(2, 3)},
            "'a' is float64, but the model takes float32",
        ),
        ({"a": np.array([["text"]]), "b": pattern(2, 3)}, "'a' is str128"),
        ({"a": [[1], [2, 3]], "b": pattern(2, 3)}, "'a' cannot be read as an array"),
        ({"a": pattern(6), "b": pattern(2, 3)}, r"float32\[6\], but .* float32\[n, m\]"),
        ({"a": pattern(2, 3), "b": pattern(2, 4)}, "'m' is 3 in input 'a', but 4 in input 'b'"),
        ({"a": pattern(101, 1), "b": pattern(101, 1)}, "101, but .* 'n' of at most 100"),
        ([pattern(2, 3)], "a mapping from names to arrays"),
    ],
)
def test_a_wrong_call_is_an_error_that_leaves_the_model_usable(subtract, inputs, message):
    with pytest.raises(insitu.Error, match=message):
        subtract.run(inputs)
    at_the_bound = pattern(100, 1)
    assert not subtract.run({"a": at_the_bound, "b": at_the_bound})["output0"].any()


def test_too_little_memory_is_an_error():
    model = insitu.compile(relax("a * b", a=(("n", 1), "float32"), b=(("m",), "float32")))
    with pytest.raises(insitu.Error, match="out of memory"):
        model.run({"a": np.zeros((1 << 23, 1), "f4"), "b": np.zeros(1 << 23, "f4")})
    assert model.run({"a": pattern(1, 1), "b": pattern(1)})["output0"] == 0.5625


def test_empty_tensors(subtract):
    assert subtract.run({"a": pattern(0, 3), "b": pattern(0, 3)})["output0"].shape == (0, 3)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "bfloat16"])
def test_each_output_owns_its_bytes(dtype):
    x = np.array([1, 0, 1]).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    first, second = insitu.compile(relax("(x, x)", x=((3,), dtype))).run({"x": x}).values()
    assert first.dtype == x.dtype and first.flags.writeable and (first == x).all()
    assert not np.shares_memory(first, x) and not np.shares_memory(first, second)


def test_a_donated_input_that_is_read_only_or_shared_is_copied():
    square = ((8, 8), "float32")
    text = relax("R.matmul(R.exp(a), b)", a=square, b=square)
    model = insitu.compile(text, donate=["a"], opt_level=0)
    x = pattern(8, 8)
    expected = np.exp(x) @ x
    frozen = x.copy()
    frozen.flags.writeable = False
    for a in (x.copy(), frozen, x):
        result = model.run({"a": a, "b": x})["output0"]
        np.testing.assert_allclose(result, expected, atol=1e-5)
        assert np.array_equal(x, pattern(8, 8)) and np.array_equal(frozen, x)
    given = x.copy()
    seen = model.trace({"a": given, "b": x})
    assert seen["a"].address == given.ctypes.data and not np.array_equal(given, x)


def test_trace_shows_real_addresses_and_contents():
    x = np.float32([1, 2, 3, 4])
    seen = insitu.compile(TWO_VIEWS, opt_level=0).trace({"x": x})
    assert insitu.shares_storage(seen["lv"], seen["lv1"]) and insitu.shares_storage(seen["lv"], x)
    assert not insitu.shares_storage(seen["lv"], seen["lv2"])
    assert seen["gv"].numpy().tolist() == TWO_VIEWS_RESULT
    apart = insitu.compile(TWO_VIEWS, opt_level=0, reuse=False).trace({"x": x})
    assert not insitu.shares_storage(apart["lv"], apart["lv1"])


def test_an_output_whose_size_depends_on_data():
    model = insitu.compile(relax("R.nonzero(x)", x=(("n",), "float32")), poison=True)
    for x in (pattern(20), np.zeros(3, "f4")):
        np.testing.assert_array_equal(model.run({"x": x})["output0"], np.nonzero(x))


def test_values_that_decide_structure_compile_at_the_call():
    model = insitu.compile(sum_along_given_axes())
    assert (model.input_names, model.output_names) == (["x", "axes"], ["y"])
    with pytest.raises(insitu.Error, match="axes"):
        model.explain()
    x = pattern(2, 3)
    for axis in (0, 1, 0):
        result = model.run({"x": x, "axes": np.array([axis])})
        np.testing.assert_array_equal(result["y"], x.sum(axis))


def test_squeeze_without_axes_drops_a_symbolic_size_of_one():
    model = insitu.compile(relax("R.squeeze(x)", x=(("n", 3), "float32")))
    shapes = [model.run({"x": pattern(n, 3)})["output0"].shape for n in (2, 1, 0)]
    assert shapes == [(2, 3), (3,), (0, 3)]


def test_a_broken_assumption_compiles_for_the_sizes():
    inputs = {"a": ("float32", ["n"]), "b": ("float32", ["m"])}
    model = insitu.compile(onnx_model([("Add", ["a", "b"], ["y"])], inputs, ["y"]))
    for n, m in ((4, 4), (4, 1), (1, 3), (4, 1)):
        result = model.run({"a": pattern(n), "b": pattern(m)})["y"]
        np.testing.assert_array_equal(result, pattern(n) + pattern(m))
    with pytest.raises(insitu.Error, match="2.*3|3.*2"):
        model.run({"a": pattern(2), "b": pattern(3)})


@pytest.mark.uninstrumented
def test_many_threads_call_one_model_with_flat_memory(classifier):
    cases = [classify(rows) for rows in (1, 7, 64, 300, 2)]
    expected = [classifier.run(inputs)["output0"] for inputs, _ in cases]
    for result, (_, reference) in zip(expected, cases, strict=True):
        np.testing.assert_allclose(result, reference, atol=1e-5)

    def work(calls):
        picks = (i % len(cases) for i in range(calls))
        return all((classifier.run(cases[i][0])["output0"] == expected[i]).all() for i in picks)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, [100] * 8))
        before = resident_bytes()
        assert all(pool.map(work, [12_500 if LONG else 500] * 8))
        assert resident_bytes() - before < 2 << 20


@pytest.mark.uninstrumented
def test_a_large_arena_is_given_back():
    text = relax("R.sum(R.nn.softmax(x * R.permute_dims(x)))", x=(("n", 1), "float32"))
    model = insitu.compile(text, opt_level=0)
    assert model.explain(at={"n": 2500}).arena_bytes > 16 << 20
    model.run({"x": pattern(8, 1)})
    before = resident_bytes()
    for rows in (2500, 8):
        assert model.run({"x": pattern(rows, 1)})["output0"] == pytest.approx(rows, rel=1e-2)
    assert resident_bytes() - before < 2 << 20


FORKING = """
import os, numpy as np, insitu, small_models
model = insitu.compile(small_models.CLASSIFIER, dims={"rows": 20_000}, threads=2)
inputs, expected = small_models.classify(20_000)
def works(model):
    return np.allclose(model.run(inputs)["output0"], expected, atol=1e-5)
assert works(model)
if (child := os.fork()) == 0:
    again = works(model) and len(os.listdir("/proc/self/task")) > 1
    os._exit(0 if again and works(insitu.compile(small_models.CLASSIFIER)) else 1)
assert os.waitpid(child, 0)[1] == 0 and works(model)
"""


def test_a_model_and_its_threads_survive_fork():
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=120)


def test_threads_past_the_cores_are_not_started():
    model = insitu.compile(CLASSIFIER, threads=200)
    assert json.loads(model.explain().json())["threads"] <= len(os.sched_getaffinity(0))


@pytest.mark.parametrize("threads", [3, 16, 64])
def test_more_threads_than_this_machine_has(monkeypatch, threads):
    monkeypatch.setenv("INSITU_CORES", str(threads))
    model = insitu.compile(CLASSIFIER, poison=True)
    assert json.loads(model.explain().json())["threads"] == threads
    assert len(os.listdir("/proc/self/task")) >= threads
    inputs, expected = classify(20_000)
    np.testing.assert_allclose(model.run(inputs)["output0"], expected, atol=1e-5)
