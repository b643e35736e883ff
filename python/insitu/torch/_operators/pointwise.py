"""Operators that work on each element alone."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from insitu.torch._operators.table import Result, reads
from insitu.torch._tape import SYMBOLIC, Scalar, Value, working_type

Formula = Callable[..., Scalar]


def pointwise(names: str, formula: Formula) -> None:
    """An operator whose arguments are all operands of the formula."""
    reads(names)(lambda out, *operands: out.map(formula, *operands))


def _with_prims(name: str) -> str:
    return f"{name} prims.{name}"


def _primitive(name: str) -> Formula:
    return lambda x: x.unary(name) if x.is_float else x


def _formula(name: str) -> Formula:
    return lambda x: x.formula(name)


def _sign_bit(x: Scalar) -> Scalar:
    return (x < 0) | (x.equals(0) & (1 / x < 0)) if x.is_float else x < 0


def _nonzero(divisor: Scalar) -> Scalar:
    """A call fails if an integer divisor is zero, as it does in eager mode."""
    if divisor.is_float:
        return divisor
    return divisor.tape.look_up([divisor.equals(0)], [1], lambda _: divisor)


def _floor_quotient(a: Scalar, b: Scalar) -> Scalar:
    if not a.is_float:
        return a.formula("floor_quotient", b)
    # Python's way, which stays exact where a / b would round up to a whole number.
    rest = a.binary("rem", b)
    quotient = (a - rest) / b
    quotient = (~rest.equals(0) & ((b < 0) ^ (rest < 0))).select(quotient - 1, quotient)
    whole = quotient.unary("floor")
    return b.equals(0).select(a / b, (quotient - whole > 0.5).select(whole + 1, whole))


def _hypot(a: Scalar, b: Scalar) -> Scalar:
    large, small = abs(a).max(abs(b)), abs(a).min(abs(b))
    ratio = large.equals(0).select(0, small / large)
    is_infinite = abs(a).equals(math.inf) | abs(b).equals(math.inf)
    return is_infinite.select(math.inf, large * (1 + ratio * ratio).unary("sqrt"))


_PRIMITIVES = (
    "floor ceil round trunc sqrt exp expm1 log log1p tanh erf sin cos tan asin acos atan sinh cosh "
    "asinh acosh atanh"
)
for _name in _PRIMITIVES.split():
    pointwise(f"{_name}.default prims.{_name}", _primitive(_name))

_FORMULAS: dict[str, Formula] = {
    "neg": operator.neg,
    "abs": lambda x: x if x.dtype == torch.bool else abs(x),
    "bitwise_not": operator.invert,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.unary("sqrt"),
    "log2": lambda x: x.unary("log") * (1 / math.log(2)),
    "log10": lambda x: x.unary("log") * (1 / math.log(10)),
    "exp2": lambda x: x.like(2).binary("pow", x),
    "sign": lambda x: (x > 0).select(x.like(1), (x < 0).select(x.like(-1), 0)),
    "mul": operator.mul,
    "maximum": Scalar.max,
    "minimum": Scalar.min,
    "fmax": lambda a, b: (a.is_nan() | (a < b)).select(b, a),
    "fmin": lambda a, b: (a.is_nan() | (b < a)).select(b, a),
    "atan2": lambda a, b: a.binary("atan2", b),
    "hypot": _hypot,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
}
for _name, _function in _FORMULAS.items():
    pointwise(_with_prims(_name), _function)

pointwise("prims.add", operator.add)
pointwise("prims.sub", operator.sub)
pointwise("prims.div", lambda a, b: a / _nonzero(b))
pointwise("bitwise_left_shift __lshift__ prims.shift_left", lambda a, b: a.binary("shift_left", b))
pointwise(
    "bitwise_right_shift __rshift__ prims.shift_right_arithmetic",
    lambda a, b: a.binary("shift_right", b),
)
pointwise("copysign", lambda a, b: _sign_bit(b).select(-abs(a), abs(a)))
pointwise("angle", lambda x: x.is_nan().select(x, (x < 0).select(x.like(math.pi), 0)))
pointwise("relu", lambda x: x.max(0))
pointwise("sigmoid", _formula("sigmoid"))
pointwise("silu", _formula("silu"))
pointwise("hardtanh", lambda x, low, high: x.max(low).min(high))
pointwise("hardsigmoid", lambda x: (x + 3).max(0).min(6) / 6)
pointwise("hardswish", lambda x: x * (x + 3).max(0).min(6) / 6)
pointwise("leaky_relu _prelu_kernel", lambda x, slope: (x > 0).select(x, x * slope))


@reads("gelu")
def gelu(out: Result, x: Value, approximate: str) -> Value:
    return out.map(_formula("gelu_tanh" if approximate == "tanh" else "gelu"), x)


def _is_number(argument: Any) -> bool:
    return not isinstance(argument, (Value, *SYMBOLIC))


def _scaled(names: str, combine: Formula) -> None:
    def read(out: Result, a: Any, b: Any, alpha: Any) -> Value:
        if _is_number(alpha) and alpha == 1:
            return out.map(combine, a, b)
        return out.map(lambda x, y, factor: combine(x, y * factor), a, b, alpha)

    reads(names)(read)


_scaled("add", operator.add)
_scaled("sub", operator.sub)


def _quotient(names: str, formula: Formula) -> Callable[..., Value]:
    def read(out: Result, a: Any, b: Any) -> Value:
        is_safe = _is_number(b) and b != 0
        return out.map(lambda x, y: formula(x, y if is_safe else _nonzero(y)), a, b)

    return reads(names)(read)


_quotient(_with_prims("fmod"), lambda a, b: a.binary("rem", b))
_quotient(_with_prims("remainder"), lambda a, b: a.formula("floor_mod", b))
_BY_ROUNDING = {
    None: _quotient("true_divide", operator.truediv),
    "floor": _quotient("floor_divide", _floor_quotient),
    "trunc": _quotient("", lambda a, b: _primitive("trunc")(a / b)),
}


@reads("div")
def divide(out: Result, a: Any, b: Any, rounding: str | None = None) -> Value:
    return _BY_ROUNDING[rounding](out, a, b)


def _whole_power(x: Scalar, exponent: int) -> Scalar:
    if exponent <= 1:
        return x if exponent == 1 else x.like(1)
    root = _whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


@reads("pow prims.pow")
def power(out: Result, base: Any, exponent: Any) -> Value:
    if _is_number(exponent) and exponent in range(9):
        return out.map(lambda x: _whole_power(x, int(exponent)), base)
    if _is_number(exponent) and exponent in (0.5, -0.5):
        root = _primitive("sqrt")
        return out.map(root if exponent > 0 else lambda x: 1 / root(x), base)
    if _is_number(exponent) and exponent in (-1, -2) and out.dtype.is_floating_point:
        return out.map(lambda x: 1 / _whole_power(x, int(-exponent)), base)
    return out.map(lambda x, y: x.binary("pow", y), base, exponent)


def _comparison(name: str, compare: Formula) -> None:
    def read(out: Result, a: Any, b: Any) -> Value:
        dtype = out.promoted_type(2)
        return out.map(lambda x, y: compare(x.widen(), y.widen()), a, b, dtype=dtype)

    reads(_with_prims(name))(read)


_comparison("eq", Scalar.equals)
_comparison("ne", lambda a, b: ~a.equals(b))
for _name in ("lt", "le", "gt", "ge"):
    _comparison(_name, getattr(operator, _name))


def _test(names: str, formula: Formula) -> None:
    reads(names)(lambda out, x: out.map(formula, x, dtype=working_type(x.dtype)))


_test("isnan", Scalar.is_nan)
_test("isinf", lambda x: abs(x).equals(math.inf) if x.is_float else x.is_nan())
_test("isfinite prims.isfinite", lambda x: abs(x) < math.inf if x.is_float else x.equals(x))
_test(_with_prims("signbit"), _sign_bit)
pointwise("logical_not", operator.invert)
pointwise("logical_and", operator.and_)
pointwise("logical_or", operator.or_)
pointwise("logical_xor", operator.xor)


@reads("where.self where.ScalarSelf where.ScalarOther where.Scalar prims.where")
def where(out: Result, condition: Value, if_true: Any, if_false: Any) -> Value:
    return out.compute(
        lambda i: out.element(condition, i, torch.bool).select(
            out.element(if_true, i, out.dtype), out.element(if_false, i, out.dtype)
        )
    )


@reads("masked_fill")
def masked_fill(out: Result, x: Value, mask: Value, fill: Any) -> Value:
    return where(out, mask, fill, x)


@reads("clamp clamp_min")
def clamp(out: Result, x: Value, low: Any, high: Any = None) -> Value:
    if high is None:
        return out.map(Scalar.max, x, low)
    if low is None:
        return out.map(Scalar.min, x, high)
    return out.map(lambda v, a, b: v.max(a).min(b), x, low, high)


@reads("clamp_max")
def clamp_max(out: Result, x: Value, high: Any) -> Value:
    return out.map(Scalar.min, x, high)


@reads("_to_copy clone lift_fresh_copy prims.clone prims.convert_element_type prims.copy_strided")
def convert(out: Result, x: Value, *_: Any) -> Value:
    return x.to(out.dtype)


@reads("copy")
def copy(out: Result, _: Value, source: Any, *__: Any) -> Value:
    return out.map(lambda x: x, source, dtype=out.dtype)
