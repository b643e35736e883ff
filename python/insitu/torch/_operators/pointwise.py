"""Operators that work on each element alone."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from insitu.torch._errors import UnsupportedError
from insitu.torch._operators.table import Result, decomposes, reads
from insitu.torch._sizes import is_constant
from insitu.torch._tape import SYMBOLIC, Indices, Scalar, Value, working_type

Formula = Callable[..., Scalar]

_INTEGER_OF_WIDTH = {torch.float32: torch.int32, torch.float64: torch.int64}


def pointwise(names: str, formula: Formula) -> None:
    """An operator whose arguments are all operands of the formula."""
    reads(names)(lambda out, *operands: out.map_rounded(formula, *operands))


def _with_prims(name: str) -> str:
    return f"{name} prims.{name}"


def _primitive(name: str) -> Formula:
    return lambda x: x.unary(name) if x.is_float else x


def _formula(name: str) -> Formula:
    return lambda x: x.formula(name)


def _sign_bit(x: Scalar) -> Scalar:
    return (x.bits_as(_INTEGER_OF_WIDTH[x.dtype]) if x.is_float else x) < 0


def _with_sign(size: Scalar, sign: Scalar) -> Scalar:
    return _sign_bit(sign).select(-abs(size), abs(size))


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
    whole = (quotient - whole > 0.5).select(whole + 1, whole)
    return b.equals(0).select(a / b, quotient.equals(0).select(_with_sign(a.like(0), a / b), whole))


def _hypot(a: Scalar, b: Scalar) -> Scalar:
    """Scaled by a power of two, so that no square overflows and whole results are exact."""
    x, y = a.to(torch.float64), b.to(torch.float64)
    large = abs(x).max(abs(y))
    scale = (large > 2.0**500).select(2.0**-600, (large < 2.0**-500).select(2.0**600, x.like(1)))
    x, y = x * scale, y * scale
    is_infinite = abs(a).equals(math.inf) | abs(b).equals(math.inf)
    return is_infinite.select(math.inf, (x * x + y * y).unary("sqrt") / scale).to(a.dtype)


_PRIMITIVES = (
    "floor ceil round trunc sqrt exp expm1 log log1p log2 log10 tanh erf sin cos tan asin acos "
    "atan sinh cosh asinh acosh atanh"
)
for _name in _PRIMITIVES.split():
    pointwise(f"{_name}.default prims.{_name}", _primitive(_name))

_FORMULAS: dict[str, Formula] = {
    "neg": operator.neg,
    "abs": lambda x: x if x.dtype == torch.bool else abs(x),
    "bitwise_not": operator.invert,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.unary("sqrt"),
    "exp2": lambda x: x.like(2).binary("pow", x),
    "sign": lambda x: (x > 0).select(x.like(1), (x < 0).select(x.like(-1), 0)),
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
pointwise("copysign", _with_sign)
pointwise("angle", lambda x: x.is_nan().select(x, (x < 0).select(x.like(math.pi), 0)))
pointwise("relu", lambda x: x.max(0))
pointwise("sigmoid", _formula("sigmoid"))
pointwise("silu", _formula("silu"))
pointwise("hardtanh", lambda x, low, high: x.max(low).min(high))
pointwise("hardsigmoid", lambda x: (x + 3).max(0).min(6) / 6)
pointwise("hardswish", lambda x: x * (x + 3).max(0).min(6) / 6)


@reads("leaky_relu _prelu_kernel")
def leaky_relu(out: Result, x: Value, slope: Any) -> Value:
    return out.map(lambda v, factor: (v > 0).select(v, v * factor), x, slope)


@functools.cache
def _rounds_edge() -> bool:
    """Whether softshrink rounds its edge to a half, which depends on PyTorch's version."""
    with _disable_current_modes():
        x = torch.full([64], 1.7, dtype=torch.bfloat16, device="cpu")
        return not torch.nn.functional.softshrink(x, 1.7).any()


@reads("softshrink")
def soft_shrink(out: Result, x: Value, edge: Any) -> Value:
    apply = out.map_rounded if _rounds_edge() else out.map
    return apply(lambda v, e: (abs(v) <= e).select(0, v - _with_sign(e, v)), x, edge)


@reads("gelu")
def gelu(out: Result, x: Value, approximate: str) -> Value:
    return out.map(_formula("gelu_tanh" if approximate == "tanh" else "gelu"), x)


def _is_number(argument: Any) -> bool:
    return not isinstance(argument, (Value, *SYMBOLIC))


def _scaled(names: str, combine: Formula) -> None:
    def read(out: Result, a: Any, b: Any, alpha: Any) -> Value:
        if _is_number(alpha) and alpha == 1:
            return out.map_rounded(combine, a, b)
        return out.map_rounded(lambda x, y, factor: combine(x, y * factor), a, b, alpha)

    reads(names)(read)


_scaled("add", operator.add)
_scaled("sub", operator.sub)


def _is_single(operand: Any) -> bool:
    return not isinstance(operand, Value) or all(is_constant(size, 1) for size in operand.shape)


def _map_scaled(out: Result, formula: Formula, a: Any, b: Any) -> Value:
    """For products and quotients, of which eager mode rounds all but a single factor to a half."""
    if not _is_single(b):
        return out.map_rounded(formula, a, b)
    return out.map(lambda x, y: formula(x.to(out.dtype).widen(), y), a, b)


@reads(_with_prims("mul"))
def multiply(out: Result, a: Any, b: Any) -> Value:
    return _map_scaled(out, operator.mul, a, b)


def _quotient(
    names: str, formula: Formula, apply: Callable[..., Value] = _map_scaled
) -> Callable[..., Value]:
    def read(out: Result, a: Any, b: Any) -> Value:
        is_safe = _is_number(b) and b != 0
        return apply(out, lambda x, y: formula(x, y if is_safe else _nonzero(y)), a, b)

    return reads(names)(read)


def _truncated_quotient(out: Result, a: Any, b: Any) -> Value:
    """Eager mode rounds the quotient of two halves before it truncates it."""
    dtype = working_type(out.dtype) if _is_single(b) else out.dtype
    return _quotient("", lambda x, y: _primitive("trunc")((x / y).to(dtype).widen()))(out, a, b)


_quotient(_with_prims("fmod"), lambda a, b: a.binary("rem", b), Result.map_rounded)
_quotient(_with_prims("remainder"), lambda a, b: a.formula("floor_mod", b), Result.map_rounded)
_BY_ROUNDING = {
    None: _quotient("true_divide", operator.truediv),
    "floor": _quotient("floor_divide", _floor_quotient),
    "trunc": _truncated_quotient,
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
    if isinstance(exponent, int) and exponent < 0 and not out.dtype.is_floating_point:
        raise UnsupportedError("a negative power of integers")
    if _is_number(exponent) and exponent in range(9):
        return out.map(lambda x: _whole_power(x, int(exponent)), base)
    if _is_number(exponent) and exponent in (0.5, -0.5):
        root = _primitive("sqrt")
        return out.map(root if exponent > 0 else lambda x: 1 / root(x), base)
    if _is_number(exponent) and exponent in (-1, -2) and out.dtype.is_floating_point:
        return out.map(lambda x: 1 / _whole_power(x, int(-exponent)), base)
    return out.map_rounded(lambda x, y: x.binary("pow", y), base, exponent)


def _promoting(name: str) -> None:
    """PyTorch's decomposition widens both operands at once, where eager mode first rounds them."""

    @decomposes(name)
    def decompose(*operands: Any) -> Any:
        dtype = torch.result_type(*operands)
        if dtype == working_type(dtype) or all(
            getattr(x, "dtype", None) == dtype for x in operands
        ):
            return NotImplemented
        rounded = [
            x.to(dtype) if torch.is_tensor(x) else torch.full([], x, dtype=dtype) for x in operands
        ]
        return getattr(torch.ops.aten, name)(*rounded)


for _name in ("xlogy", "special_xlog1py", "logaddexp", "logaddexp2"):
    _promoting(_name)


@reads("ldexp.Tensor")
def times_power_of_two(out: Result, x: Value, exponent: Value) -> Any:
    if not x.dtype.is_floating_point or exponent.dtype.is_floating_point:
        return NotImplemented

    def element(i: Indices) -> Scalar:
        """In three steps, since the power need not be finite even where the result is."""
        left = out.element(exponent, i, torch.int32).max(-2100).min(2100)
        y = out.element(x, i, out.dtype).to(torch.float64)
        for step in (left / 3, left / 3, left - left / 3 * 2):
            y = y * y.like(2).binary("pow", y.like(step))
        return y

    return out.compute(element)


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
