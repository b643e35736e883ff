"""The memory of large outputs is used again, but never while the caller holds it."""

import numpy as np
import pytest
from onnx_models import one_node
from small_models import resident_bytes

import insitu

X = np.ones((1500, 2000), np.float32)


def negation():
    return insitu.compile(one_node("Neg", X)[0])


@pytest.mark.uninstrumented
def test_memory_stays_flat_over_calls_with_a_large_output():
    model = negation()
    model.run({"x0": X})
    before = resident_bytes()
    addresses = {model.run({"x0": X})["y0"].ctypes.data for _ in range(20)}
    assert len(addresses) == 1
    assert resident_bytes() - before < X.nbytes / 4


def test_an_output_outlives_later_calls_and_its_model():
    model = negation()
    model.run({"x0": X})
    row = model.run({"x0": X})["y0"][7]
    later = [model.run({"x0": X * factor})["y0"] for factor in (2, 3)]
    del model
    assert [array.max() for array in (row, *later)] == [-1, -2, -3]
