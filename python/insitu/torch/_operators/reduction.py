"""Reductions, running reductions and sorting."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from insitu.torch._operators.table import Result, decomposes, reads
from insitu.torch._tape import DType, Indices, Piece, Scalar, Value, working_type

Dims = Sequence[int] | int | None


def _axes(x: Value, dims: Dims, empty_is_all: bool = True) -> list[int]:
    dims = [dims] if isinstance(dims, int) else dims
    if dims is None or (empty_is_all and not dims) or x.rank == 0:
        return list(range(x.rank))
    return sorted(d % x.rank for d in dims)


def _kept_shape(x: Value, axes: Sequence[int], keeps: bool) -> list[Any]:
    return [1 if d in axes else n for d, n in enumerate(x.shape) if keeps or d not in axes]


def _require_elements(x: Value, axes: Sequence[int]) -> None:
    """PyTorch takes a size that it does not know to be more than 0."""
    for size in (x.shape[d] for d in axes if not isinstance(x.shape[d], int)):
        x.tape.call(
            "require_at_most", 1, size, "an empty tensor has no largest or smallest element"
        )


def _reduced(out: Result, x: Value, axes: Sequence[int], *call: str, dtype: DType = None) -> Value:
    if call[-1] in ("max", "min") and dtype != torch.bool:
        _require_elements(x, axes)
    x = x.to(dtype or out.dtype)
    keeps = len(out.shape) == x.rank
    return out.tape.operator(x.dtype, _kept_shape(x, axes, keeps), *call, x, [axes, keeps])


def _reduction(names: str, *call: str, empty_is_all: bool = True, dtype: DType = None) -> None:
    def read(out: Result, x: Value, dims: Any = None, *_: Any) -> Value:
        # An overload that reduces everything may take a dtype in this place.
        axes = _axes(x, None if isinstance(dims, torch.dtype) else dims, empty_is_all)
        return _reduced(out, x, axes, *call, dtype=dtype)

    reads(names)(read)


_reduction("sum", "reduce", "add")
_reduction("prod", "reduce", "mul")
_reduction("mean", "mean")
_reduction("amax max.default", "reduce", "max")
_reduction("amin min.default", "reduce", "min")
_reduction("logsumexp", "log_sum_exp")
_reduction("any", "reduce", "max", empty_is_all=False, dtype=torch.bool)
_reduction("all", "reduce", "min", empty_is_all=False, dtype=torch.bool)
for _name, _reducer in {"sum": "add", "prod": "mul", "amax": "max", "amin": "min"}.items():
    _reduction(f"prims.{_name}", "reduce", _reducer, empty_is_all=False)


@reads("var.correction prims.var")
def variance(out: Result, x: Value, dims: Dims, correction: Any, *_: Any) -> Value:
    axes, x = _axes(x, dims), x.to(working_type(x.dtype))
    mean = out.tape.operator(x.dtype, _kept_shape(x, axes, True), "mean", x, [axes, True])

    def square(i: Indices) -> Scalar:
        deviation = x[i] - mean.broadcast_at(i)
        return deviation * deviation

    total = _reduced(out, out.tape.compute(x.shape, square), axes, "reduce", "add", dtype=x.dtype)
    count = out.tape.scalar(math.prod(x.shape[d] for d in axes), x.dtype)
    return total.map(lambda v: v / (count - (1 if correction is None else correction)).max(0))


def _deviation(name: str) -> None:
    @decomposes(f"{name}.correction")
    def in_float64(x: Any, dims: Dims, correction: Any, keepdim: bool) -> Any:
        """As in eager mode, for the variance may be out of a range that its root is within."""
        if working_type(x.dtype) != torch.float32:
            return NotImplemented
        wide = getattr(torch, name)(x.double(), dims, correction=correction, keepdim=keepdim)
        return wide.to(x.dtype) if name == "std" else tuple(each.to(x.dtype) for each in wide)


_deviation("std")
_deviation("std_mean")


def _position(out: Result, reducer: str, x: Value, dim: int | None) -> Value:
    if dim is None or x.rank == 0:
        x, dim = x.reshape([math.prod(x.shape)]), 0
    axes, keeps = _axes(x, dim), len(out.shape) == x.rank
    _require_elements(x, axes)
    shape = _kept_shape(x, axes, keeps)
    return out.tape.operator(torch.int64, shape, "arg_extreme", reducer, x, dim, keeps)


def _extreme(reducer: str) -> None:
    def both(out: Result, x: Value, dim: int, _: bool) -> list[Callable[[], Value]]:
        return [
            lambda: _reduced(out[0], x, _axes(x, dim), "reduce", reducer),
            lambda: _position(out[1], reducer, x, dim),
        ]

    reads(f"{reducer}.dim")(both)
    reads(f"arg{reducer}")(lambda out, x, dim, _: _position(out, reducer, x, dim))


def _running(reducer: str, x: Value, dim: int) -> Value:
    return x if x.rank == 0 else x.tape.value(x.dtype, x.shape, "cumulative", reducer, x, dim)


def _running_extreme(reducer: str) -> None:
    def read(out: Result, x: Value, dim: int) -> list[Any]:
        best = _running(reducer, x, dim)

        def own_position(i: Indices) -> Scalar:
            position = out.tape.scalar(i[dim] if i else 0)
            return (x[i].equals(best[i]) | x[i].is_nan()).select(position, 0)

        return [best, lambda: _running("max", out[1].compute(own_position), dim)]

    reads(f"cum{reducer}")(read)


for _reducer in ("max", "min"):
    _extreme(_reducer)
    _running_extreme(_reducer)


def _running_total(name: str, reducer: str) -> None:
    def read(out: Result, x: Value, dim: int, _: Any) -> Value:
        # Eager mode keeps a float32 total in float64.
        wide = torch.float64 if out.dtype == torch.float32 else out.dtype
        return _running(reducer, x.to(out.dtype).to(wide), dim)

    reads(name)(read)


_running_total("cumsum", "add")
_running_total("cumprod", "mul")


@reads("logcumsumexp _logcumsumexp")
def running_log_sum_exp(out: Result, x: Value, dim: int) -> Value:
    if x.rank == 0:
        return x
    tape, d, x = out.tape, dim % x.rank, x.to(torch.float64)
    first, rest = (tape.axes([*x.shape[:d], n, *x.shape[d + 1 :]]) for n in (1, x.shape[d] - 1))
    here = [*rest[:d], rest[d] + 1, *rest[d + 1 :]]
    a, b = tape.so_far(x.dtype, rest), x[here]
    total = a.max(b) + a.equals(b).select(0, -abs(a - b)).unary("exp").unary("log1p")
    return tape.assemble(
        x.shape, [Piece(first, first, x[first]), Piece(rest, here, total, (), [d])]
    )


def _in_order(out: Result, x: Value, dim: int, positions: Callable[[], Value]) -> list[Any]:
    if x.rank == 0:
        return [x, out.tape.full([], out.tape.scalar(0))]
    found, d = positions(), dim % x.rank

    def element(i: Indices) -> Scalar:
        return out.tape.look_up([found[i]], [x.shape[d]], lambda k: x[i[:d] + k + i[d + 1 :]])

    return [lambda: out[0].compute(element), found]


@reads("sort.default")
def sort(out: Result, x: Value, dim: int, descending: bool) -> list[Any]:
    return _in_order(out, x, dim, lambda: out[1].operator("argsort", x, dim, descending))


reads("sort.stable")(lambda out, x, _, dim, descending: sort(out, x, dim, descending))


@reads("topk")
def top_k(out: Result, x: Value, k: Any, dim: int, largest: bool, _: bool) -> list[Any]:
    return _in_order(out, x, dim, lambda: out[1].operator("top_k", x, k, dim, largest))


def _at_rank(x: Any, dim: int, keepdim: bool, rank_of: Callable[[Any, Any], Any]) -> Any:
    """The element of each sorted row at `rank_of(length, count of NaNs)`, and its position."""
    if x.dim() == 0:
        return x.clone(), x.new_zeros((), dtype=torch.int64)
    rows, positions = x.sort(dim=dim, stable=True)
    rank = rank_of(rows.shape[dim], x.isnan().sum(dim, keepdim=True))
    results = rows.gather(dim, rank), positions.gather(dim, rank)
    return tuple((each if keepdim else each.squeeze(dim)).contiguous() for each in results)


@decomposes("kthvalue")
def kth_value(x: Any, k: int, dim: int, keepdim: bool) -> Any:
    return _at_rank(x, dim, keepdim, lambda _, nans: torch.full_like(nans, k - 1))


def _median(name: str, rank_of: Callable[[Any, Any], Any]) -> None:
    def of_all(x: Any) -> Any:
        if x.numel() == 0:
            return x.new_full((), math.nan) if x.is_floating_point() else NotImplemented
        return _at_rank(x.reshape(-1), 0, False, rank_of)[0]

    decomposes(f"{name}.default")(of_all)
    decomposes(f"{name}.dim")(lambda x, dim, keepdim: _at_rank(x, dim, keepdim, rank_of))


_median("median", lambda count, nans: torch.where(nans > 0, count - nans, (count - 1) // 2))
_median("nanmedian", lambda count, nans: (count - nans - 1).clamp(min=0) // 2)
