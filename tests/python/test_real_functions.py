"""The functions that generated code writes out as vector arithmetic."""

import math

import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype
from onnx_models import compiled, one_node

REFERENCES = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Sin": np.sin,
    "Cos": np.cos,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_relative_error_is_small_over_all_of_float32(name):
    spread = np.arange(0, 2**32, 9973, dtype=np.uint64).astype(np.uint32).view(np.float32)
    edges = [0, -0.0, np.inf, -np.inf, 88.72, 88.73, -87.3, -103, -104.1, 1, 3.92, 9]
    x = np.concatenate([spread, np.linspace(-105, 90, 200_001), edges], dtype=np.float32)
    (got,) = compiled(*one_node(name, x))
    with np.errstate(all="ignore"):
        want = REFERENCES[name](x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(got, want, rtol=5e-7, atol=3e-45)
    if name in ("Tanh", "Erf", "Sin", "Cos"):
        assert np.nanmax(np.abs(got)) == 1


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("target", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_a_float_becomes_an_integer_by_truncating_and_saturating(source, target):
    low, high = np.iinfo(target).min, np.iinfo(target).max
    near = np.add.outer([low, 0, high], [-200, -1, -0.5, 0, 0.5, 1, 200]).ravel()
    x = np.array([*near, np.nan, np.inf, -np.inf, 1e30], source)
    (got,) = compiled(*one_node("Cast", x, to=np_dtype_to_tensor_dtype(np.dtype(target))))
    np.testing.assert_array_equal(got, np.nan_to_num(x.astype("f8")).clip(low, high).astype(target))


def test_a_sigmoid_loses_only_results_that_are_subnormal():
    x = np.concatenate([np.linspace(-105, 105, 400_001), [np.inf, -np.inf, np.nan]], dtype="f4")
    (got,) = compiled(*one_node("Sigmoid", x))
    np.testing.assert_allclose(got, 1 / (1 + np.exp(-x.astype(np.float64))), 5e-7, 2.0**-126)
    assert got[-3] == 1 and got[-2] == 0
