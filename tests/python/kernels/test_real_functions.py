"""The functions that generated code writes out as vector arithmetic."""

import math

import numpy as np
import pytest
from onnx.helper import np_dtype_to_tensor_dtype
from onnx_models import compiled, one_node
from small_models import relax

import insitu

REFERENCES = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Atan": np.arctan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
}


def assert_same_zeros(got, want):
    zeros = (want == 0) & (got == 0)
    np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(want[zeros]))


@pytest.mark.parametrize("name", REFERENCES)
def test_relative_error_is_small_over_all_of_float32(name):
    spread = np.arange(0, 2**32, 9973, dtype=np.uint64).astype(np.uint32).view(np.float32)
    edges = [
        0,
        -0.0,
        np.inf,
        -np.inf,
        88.72,
        88.73,
        -87.3,
        -103,
        -104.1,
        1,
        -1,
        3.92,
        9,
        89.41,
        -89.42,
    ]
    near_one = np.outer([1, -1], 1 + np.arange(-300, 300) * 2.0**-24).ravel()
    x = np.concatenate([spread, np.linspace(-105, 90, 200_001), edges, near_one], dtype=np.float32)
    (got,) = compiled(*one_node(name, x))
    with np.errstate(all="ignore"):
        want = REFERENCES[name](x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(got, want, rtol=5e-7, atol=3e-45)
    if name not in ("Softplus", "Elu"):
        assert_same_zeros(got, want)
    if name in ("Tanh", "Erf", "Sin", "Cos"):
        assert np.nanmax(np.abs(got)) == 1


def pairs():
    """Every pair of special values, and random pairs of which many have a finite power."""
    sizes = [0, 1e-45, 1e-38, 0.5, 1 - 2**-24, 1, 1 + 2**-23, 1.5, 2, 3, 2**24 - 1, 2**24, 3e38]
    special = np.outer([1, -1], [*sizes, np.inf, np.nan]).ravel()
    random = np.random.default_rng(0)
    anything = random.integers(0, 2**32, (2, 100_000), np.uint32).view(np.float32)
    bases = np.exp(random.normal(size=100_000) * 10 ** random.uniform(-6, 1.3, 100_000))
    finite = [bases, random.uniform(-104, 89, bases.size) / np.log(bases)]
    whole = [random.uniform(-9, 9, 10_000), random.integers(-40, 40, 10_000)]
    every = np.reshape(np.meshgrid(special, special), (2, -1))
    return np.concatenate([every, anything, finite, whole], axis=1, dtype=np.float32)


@pytest.mark.parametrize(("name", "reference"), [("power", np.power), ("atan2", np.arctan2)])
def test_functions_of_two_numbers(name, reference):
    with np.errstate(all="ignore"):
        a, b = pairs()
        want = reference(a.astype(np.float64), b.astype(np.float64)).astype(np.float32)
    vector = (a.shape, "float32")
    model = insitu.compile(relax(f"R.{name}(a, b)", a=vector, b=vector))
    got = model.run({"a": a, "b": b})["output0"]
    np.testing.assert_allclose(got, want, rtol=5e-7, atol=3e-45)
    assert_same_zeros(got, want)


def test_a_power_that_float32_can_hold_is_exact():
    bases, exponents = np.meshgrid(np.arange(1.0, 4097), np.arange(25.0))
    exact = bases**exponents <= 2**24
    bases, exponents = bases[exact].astype("f4"), exponents[exact].astype("f4")
    (powers,) = compiled(*one_node("Pow", bases, exponents))
    np.testing.assert_array_equal(powers, bases.astype("f8") ** exponents)
    (roots,) = compiled(*one_node("Pow", bases * bases, np.float32(0.5)))
    np.testing.assert_array_equal(roots, bases)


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
