"""A result depends neither on the caller's floating-point mode nor on which thread ran a tile."""

import contextlib
import ctypes
import platform

import numpy as np
import onnx
import pytest
from onnx_models import parse

import insitu

LIBM = ctypes.CDLL("libm.so.6")
# The word of `fenv_t` that holds MXCSR or FPCR, and the bits of some modes in it.
WORD, MODES = {
    "x86_64": (7, {"flush": 0x8040, "upward": 0x4000, "toward zero": 0x6000}),
    "aarch64": (0, {"flush": 1 << 24, "upward": 1 << 22, "toward zero": 3 << 22}),
}[platform.machine()]
MODEL = parse("""
    g (float[n] x) => (squares, rounded, folded) <float one = {1}, float three = {3}, float tiny = {1e-20}> {
      squares = Mul(x, x)  rounded = Round(x)
      third = Div(one, three)  tinier = Mul(tiny, tiny)  folded = Div(tinier, third)
    }""")
X = np.tile(np.float32([1e-20, 1.1, 2.5, -0.7]), 1 << 18)


def environment():
    words = (ctypes.c_uint32 * 8)()
    LIBM.fegetenv(words)
    return words


@contextlib.contextmanager
def float_mode(name):
    before, during = environment(), environment()
    during[WORD] |= MODES[name]
    LIBM.fesetenv(during)
    try:
        yield
        assert environment()[WORD] & MODES[name] == MODES[name]
    finally:
        LIBM.fesetenv(before)


@pytest.mark.parametrize("mode", MODES)
def test_the_callers_mode_changes_nothing(mode):
    want = [X * X, np.round(X), np.float32(1e-20) * np.float32(1e-20) / (1 / np.float32(3))]
    with float_mode(mode):
        model = insitu.compile(MODEL, threads=3)
        calls = [model.run({"x": X}) for _ in range(5)]
        short = insitu.interpret(MODEL, {"x": X[:4]})
    for outputs in [*calls, model.run({"x": X})]:
        assert [y.tobytes() for y in outputs.values()] == [y.tobytes() for y in want]
    assert short["squares"].tobytes() == want[0][:4].tobytes()


def test_a_session_flushes_on_every_thread_and_only_in_its_own_calls():
    options = insitu.SessionOptions(intra_op_num_threads=2)
    plain = insitu.InferenceSession(MODEL, options)
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    flushing = insitu.InferenceSession(MODEL, options)
    for _ in range(5):
        assert not flushing.run(["squares"], {"x": X})[0][::4].any()
        assert plain.run(["squares"], {"x": X})[0][::4].all()
        assert (X * X).all()


def test_an_artifact_flushes_if_asked(command, tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X[:1])
    command("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.insitu")
    for flags in ([], ["--flush-subnormals"]):
        given = f"--input=x={tmp_path / 'x.npy'}"
        command("run", tmp_path / "m.insitu", given, "-o", tmp_path / "y.npz", *flags)
        model = insitu.load(tmp_path / "m.insitu", flush_subnormals=bool(flags))
        for outputs in (np.load(tmp_path / "y.npz"), model.run({"x": X[:1]})):
            assert (outputs["squares"][0] == 0) == bool(flags)
