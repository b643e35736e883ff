"""Operators that make a tensor from numbers, and those that make a number from a tensor."""

import math
from typing import Any

import torch

from insitu.torch._errors import UnsupportedError
from insitu.torch._operators.table import Result, decomposes, reads
from insitu.torch._tape import SYMBOLIC, Value


def _filled(out: Result, fill: Any) -> Value:
    return out.map(lambda x: x, fill, dtype=out.dtype)


@reads(
    "empty empty_like empty_strided empty_permuted new_empty new_empty_strided prims.empty_strided "
    "prims.empty_permuted"
)
def empty(out: Result, *_: Any) -> Value:
    """Its contents are unspecified, unless PyTorch is told to be deterministic."""
    if not torch.are_deterministic_algorithms_enabled():
        return _filled(out, 0)
    if out.dtype.is_floating_point:
        return _filled(out, math.nan)
    return out.tape.full(out.shape, out.tape.identity("min", out.dtype))


reads("zeros zeros_like new_zeros zero _efficientzerotensor")(lambda out, *_: _filled(out, 0))
reads("ones ones_like new_ones")(lambda out, *_: _filled(out, 1))
reads("scalar_tensor prims.scalar_tensor")(lambda out, fill, *_: _filled(out, fill))
reads("full full_like fill prims.full prims.fill")(lambda out, _, fill, *__: _filled(out, fill))
reads("new_full")(lambda out, _, __, fill, *___: _filled(out, fill))


@decomposes("lift_fresh")
def lift_fresh(x: Any) -> Any:
    return torch.ops.aten.lift_fresh_copy(x)


def _steps(out: Result, start: Any, step: Any) -> Value:
    is_whole = all(isinstance(number, int | torch.SymInt) for number in (start, step))
    dtype = torch.float64 if out.dtype.is_floating_point and not is_whole else torch.int64
    return out.compute(lambda i: out.tape.scalar(i[0], dtype) * step + start)


reads("arange.default")(lambda out, *_: _steps(out, 0, 1))
reads("arange.start")(lambda out, start, *_: _steps(out, start, 1))
reads("arange.start_step")(lambda out, start, _, step, *__: _steps(out, start, step))
reads("prims.iota")(lambda out, _, start, step, *__: _steps(out, start, step))


@reads("_local_scalar_dense")
def number_in(out: Result, x: Value) -> None:
    if not isinstance(out.fake, SYMBOLIC):
        return  # PyTorch knows the constant.
    element = x[[0] * x.rank]
    # The symbol as it was made, before any assertion replaced it.
    for symbol in out.fake.node._expr.free_symbols:
        out.symbols.scalars[symbol] = element.to(torch.float64 if element.is_float else torch.int64)


@reads("_assert_scalar")
def assert_condition(out: Result, condition: Any, message: str) -> None:
    if isinstance(condition, torch.SymBool):
        out.symbols.require(condition.node._expr, message)
    elif not condition:
        raise UnsupportedError(f"an assertion that fails: {message}")


@reads("_assert_async")
def assert_element(out: Result, x: Value, message: str = "an assertion fails") -> None:
    out.tape.require(x[[0] * x.rank].to(torch.bool), message)
