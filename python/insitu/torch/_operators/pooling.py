"""Pooling, over windows of one size or over bins that adapt to the input."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from insitu.torch._operators.network import for_each_side
from insitu.torch._operators.table import Result, decomposes, reads
from insitu.torch._sizes import Shape
from insitu.torch._tape import Indices, Scalar, Value

# Takes a result's spatial indices and a tap's, and gives the input's, with whether they exist.
Taps = Callable[[Indices, Indices], tuple[Indices, Scalar]]


def _batched(out: Result, x: Value, count: int, name: str, *arguments: Any) -> Value:
    """The operators of src/ops/ need a batch."""
    batch = [1] * (count + 2 - x.rank)
    shape, x = [*batch, *out.shape], x.reshape([*batch, *x.shape])
    return out.tape.operator(out.dtype, shape, name, x, *arguments).reshape(out.shape)


def _maxima(out: Result, x: Value, kernel: Shape, taps: Taps) -> Value:
    lowest, count = out.tape.identity("max", x.dtype), len(kernel)

    def tap(i: Indices, k: Indices) -> Scalar:
        at, exists = taps(i[-count:], k)
        return exists.guard(x[i[:-count] + at], lowest)

    return out.compute(lambda i: out.tape.fold("max", kernel, lambda k: tap(i, k)))


def _positions(out: Result, x: Value, maxima: Value, kernel: Shape, taps: Taps) -> Value:
    """Of the first maximum in each window, or of its last NaN, within one channel."""
    tape, count = out.tape, len(kernel)
    nowhere = tape.identity("min", torch.int64)

    def candidate(i: Indices, k: Indices) -> Scalar:
        at, exists = taps(i[-count:], k)
        flat = tape.scalar(
            sum(a * math.prod(x.shape[x.rank - count + d + 1 :]) for d, a in enumerate(at))
        )
        element = x[i[:-count] + at]
        ranked = element.is_nan().select(~flat, element.equals(maxima[i]).select(flat, nowhere))
        return exists.guard(ranked, nowhere)

    def position(i: Indices) -> Scalar:
        best = tape.fold("min", kernel, lambda k: candidate(i, k))
        return (best < 0).select(~best, best)

    return out.compute(position)


def _pool(count: int, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: Any) -> Any:
    stride, dilation = ([*map(int, for_each_side(n, count))] for n in (stride or kernel, dilation))
    padding = for_each_side(padding, count)
    return [for_each_side(kernel, count), [stride, dilation, padding, padding], ceil]


def _add_windows(count: int) -> None:
    @reads(f"max_pool{count}d")
    def max_pool(out: Result, x: Value, *window: Any) -> Value:
        return _batched(out, x, count, "max_pool", _pool(count, *window))

    @reads(f"max_pool{count}d_with_indices")
    def max_pool_with_indices(out: Result, x: Value, *window: Any) -> list[Any]:
        kernel, (strides, dilations, padding, _), _ = _pool(count, *window)

        def taps(i: Indices, k: Indices) -> tuple[Indices, Scalar]:
            at = [i[d] * strides[d] + k[d] * dilations[d] - padding[d] for d in range(count)]
            return at, out.tape.in_range(at, x.shape[-count:])

        maxima = max_pool(out[0], x, *window)
        return [maxima, lambda: _positions(out[1], x, maxima, kernel, taps)]

    @reads(f"avg_pool{count}d")
    def average_pool(out: Result, x: Value, *window: Any) -> Value:
        kernel, stride, padding, ceil, counts_padding, divisor = [*window, None][:6]
        pool = _pool(count, kernel, stride, padding, 1, ceil)
        if divisor is None:
            return _batched(out, x, count, "average_pool", pool, counts_padding)
        return _batched(out, x, count, "sum_pool", pool).map(lambda total: total / divisor)


def _add_bins(count: int) -> None:
    @reads(f"adaptive_avg_pool{count}d _adaptive_avg_pool{count}d")
    def adaptive_average_pool(out: Result, x: Value, _: Any) -> Value:
        return _batched(out, x, count, "adaptive_average_pool", out.shape[-count:])

    @reads(f"adaptive_max_pool{count}d")
    def adaptive_max_pool(out: Result, x: Value, _: Sequence[Any]) -> list[Any]:
        sides = list(zip(x.shape[-count:], out[0].shape[-count:], strict=True))
        longest = [(size + bins - 1) // bins + 1 for size, bins in sides]

        def taps(i: Indices, k: Indices) -> tuple[Indices, Scalar]:
            at = [i[d] * size // bins + k[d] for d, (size, bins) in enumerate(sides)]
            ends = [((i[d] + 1) * size + bins - 1) // bins for d, (size, bins) in enumerate(sides)]
            return at, out.tape.in_range(at, ends)

        maxima = _maxima(out[0], x, longest, taps)
        return [maxima, lambda: _positions(out[1], x, maxima, longest, taps)]


def _add_unpooling(count: int) -> None:
    @decomposes(f"max_unpool{count}d")
    def max_unpool(x: Any, positions: Any, size: Sequence[Any], *_: Any) -> Any:
        planes = x.new_zeros([*x.shape[:-count], math.prod(size)])
        y = planes.scatter(-1, positions.flatten(-count), x.flatten(-count)).unflatten(-1, size)
        # Eager mode keeps the channels last, but only in two dimensions.
        return y.contiguous(memory_format=suggest_memory_format(x)) if count == 2 else y


for _count in (1, 2, 3):
    _add_windows(_count)
    _add_bins(_count)
for _count in (2, 3):
    _add_unpooling(_count)
