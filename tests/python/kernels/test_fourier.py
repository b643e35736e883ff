"""Long transforms take several passes. NumPy judges them, as ONNX Runtime loses digits."""

import json

import numpy as np
import onnx
import pytest
from onnx_models import compiled, normal, one_node, parse

import insitu


@pytest.mark.parametrize("length", [1, 127, 132, 131, 160, 135])
@pytest.mark.parametrize(
    ("reference", "parts", "inverse", "onesided"),
    [
        (np.fft.fft, 2, 0, 0),
        (np.fft.ifft, 2, 1, 0),
        (np.fft.rfft, 1, 0, 1),
        (np.fft.irfft, 2, 1, 1),
    ],
)
def test_a_signal_that_is_cut_or_padded(length, reference, parts, inverse, onesided):
    x = normal(2, 150, 3, parts)
    settings = {"constants": [1, 2], "inverse": inverse, "onesided": onesided}
    (got,) = compiled(*one_node("DFT", x, np.int64(length), np.int64(1), **settings))
    signal = x[..., 0].astype(np.float64) if parts == 1 else x.astype(np.float64) @ [1, 1j]
    want = reference(signal, length, axis=1)
    np.testing.assert_allclose(got @ np.array([1, 1j])[: got.shape[-1]], want, 1e-6, 1e-6)


def test_one_compile_serves_every_length():
    model = insitu.compile(parse("g (float[b, n, 2] x) => (y) { y = DFT(x) }"), poison=True)
    for length in (1, 2, 8, 9, 128, 129, 1009, 2049, 65537):
        x = normal(2, length, 2)
        want = np.fft.fft(x.astype(np.float64) @ [1, 1j])
        np.testing.assert_allclose(model.run({"x": x})["y"] @ [1, 1j], want, 1e-6, 1e-9)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 5e-7), ("float64", 1e-14)])
@pytest.mark.parametrize("length", [400, 4096, 6000, 1009])
def test_long_transforms_keep_the_precision_of_their_type(dtype, error, length):
    x = normal(3, length, 2, dtype=dtype)
    (got,) = compiled(*one_node("DFT", x, inverse=1))
    want = np.fft.ifft(x.astype(np.float64) @ [1, 1j])
    np.testing.assert_allclose(got @ [1, 1j], want, 0, error * np.abs(want).max())


@pytest.mark.parametrize("length", [30011, 2**15 * 3, "n"])
def test_the_arithmetic_grows_as_n_log_n(command, tmp_path, length):
    onnx.save(parse(f"g (float[1, {length}, 2] x) => (y) {{ y = DFT(x) }}"), tmp_path / "m.onnx")
    points, flags = (50021, ["--at=n=50021"]) if length == "n" else (length, [])
    report = command("bench", tmp_path / "m.onnx", "--profile", "--json", "--repeat=1", *flags)
    flops = sum(kernel["flops"] for kernel in json.loads(report.stdout)["kernels"])
    assert flops < 400 * points * np.log2(points)
