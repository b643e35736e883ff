"""Long transforms are computed in two steps. NumPy judges them, as ONNX Runtime loses digits."""

import numpy as np
import pytest
from onnx_models import compiled, normal, one_node


@pytest.mark.parametrize("length", [132, 160, 135, 131])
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
