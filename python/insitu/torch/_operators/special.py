"""Special functions. They work in float64, by series that are exact to float32's last bits."""

import math
from collections.abc import Callable
from typing import Any

import torch

from insitu.torch._operators.table import Result, reads
from insitu.torch._tape import Scalar, Value

Formula = Callable[[Scalar], Scalar]

_ROOT_OF_PI = math.sqrt(math.pi)
# The asymptotic series of the gamma function are used only from here on.
_SHIFT = 8


def _special(names: str) -> Callable[[Formula], Formula]:
    def add(formula: Formula) -> Formula:
        def read(out: Result, x: Value) -> Any:
            if out.dtype == torch.float64:
                return NotImplemented
            return out.map(formula, x, dtype=torch.float64)

        reads(names)(read)
        return formula

    return add


@_special("prims.erfcx")
def _erfcx(x: Scalar) -> Scalar:
    # Beyond 4, 1 - erf(x) has too few digits, and Laplace's continued fraction converges quickly.
    fraction = x
    for k in range(8, 0, -1):
        fraction = x + (k / 2) / fraction
    return (x > 4).select(1 / (_ROOT_OF_PI * fraction), (x * x).unary("exp") * (1 - x.unary("erf")))


@_special("prims.erfc")
def _erfc(x: Scalar) -> Scalar:
    return (x > 4).select(_erfcx(x) * (-x * x).unary("exp"), 1 - x.unary("erf"))


def _inverse_erfc(q: Scalar) -> Scalar:
    """For q in [0, 1]. The logarithm of erfc is concave, so Newton's steps descend to the root."""
    logarithm = q.unary("log")
    z = (-logarithm).unary("sqrt")
    for _ in range(4):
        scaled = _erfcx(z)
        z = z + (scaled.unary("log") - z * z - logarithm) * scaled * (_ROOT_OF_PI / 2)
    return q.equals(0).select(math.inf, z)


@_special("prims.erf_inv")
def _inverse_erf(y: Scalar) -> Scalar:
    z = _inverse_erfc(1 - abs(y))
    return (abs(y) < 1e-4).select(y * (_ROOT_OF_PI / 2), (y < 0).select(-z, z))


@_special("prims.ndtri")
def _normal_quantile(p: Scalar) -> Scalar:
    z = _inverse_erfc(2 * p.min(1 - p)) * math.sqrt(2)
    return (p < 0.5).select(-z, z)


def _angle_from_pole(x: Scalar) -> Scalar:
    return (x - x.unary("round")) * math.pi


@_special("prims.lgamma")
def _log_gamma(x: Scalar) -> Scalar:
    z = (x < 0).select(1 - x, x)
    far, product = z + _SHIFT, z
    for k in range(1, _SHIFT):
        product = product * (z + k)
    r = 1 / (far * far)
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r / 1680))) / far
    stirling = (far - 0.5) * far.unary("log") - far + math.log(2 * math.pi) / 2 + series
    y = stirling - product.unary("log")
    reflected = (math.pi / abs(_angle_from_pole(x).unary("sin"))).unary("log") - y
    y = (x.equals(1) | x.equals(2)).select(0, (x < 0).select(reflected, y))
    return abs(x).equals(math.inf).select(math.inf, y)


@_special("prims.digamma")
def _digamma(x: Scalar) -> Scalar:
    z = (x < 0).select(1 - x, x)
    far = z + _SHIFT
    r = 1 / (far * far)
    y = (
        far.unary("log")
        - 0.5 / far
        - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r / 240)))
        - 1 / z
    )
    for k in range(1, _SHIFT):
        y = y - 1 / (z + k)
    angle = _angle_from_pole(x)
    return (x < 0).select(angle.equals(0).select(math.nan, y - math.pi / angle.unary("tan")), y)
