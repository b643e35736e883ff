"""Operators that read an image between its pixels."""

import functools
import math
from collections.abc import Callable, Sequence
from operator import floordiv
from typing import Any

import torch
from torch._decomp.decompositions import upsample_compute_output_size

from insitu.torch._operators.table import Result, decomposes, reads
from insitu.torch._sizes import all_same
from insitu.torch._tape import Indices, Scalar, Value, working_type


@reads("grid_sampler_2d grid_sampler_3d")
def grid_sample(
    out: Result, x: Value, grid: Value, interpolation: int, outside: int, align_corners: bool
) -> Value:
    linear, nearest, cubic = 1, 0, 2  # As src/ops/resize.h numbers them.
    mode = (linear, nearest, cubic)[interpolation]
    return out.operator("grid_sample", x, grid, mode, outside, align_corners)


def _by_factors(name: str, rank: int) -> None:
    """PyTorch's own decomposition of this overload would bypass the one that takes a size."""

    @decomposes(f"{name}{rank}d.vec")
    def by_factors(x: Any, size: Any, *others: Any) -> Any:
        *corners, scales = others
        size = upsample_compute_output_size(x.shape, size, scales)
        operator = getattr(torch.ops.aten, f"{name}{rank}d").default
        return operator(x, size, *corners, *(scales or [None] * rank))


for _rank, _mode in enumerate(("linear", "bilinear", "trilinear"), 1):
    for _name in (f"upsample_{_mode}", "upsample_nearest", "_upsample_nearest_exact"):
        _by_factors(_name, _rank)


@reads("upsample_linear1d.default upsample_bilinear2d.default upsample_trilinear3d.default")
def linear(out: Result, x: Value, _: Any, align_corners: bool, *scales: float | None) -> Any:
    if not x.dtype.is_floating_point:
        return NotImplemented
    tape, dtype = out.tape, working_type(x.dtype)

    def along(x: Value, d: int) -> Value:
        old, new, scale = x.shape[d], out.shape[d], scales[d - 2]
        if all_same([old], [new]):
            return x

        def source(i: Indices) -> Scalar:
            """Where an axis keeps its size, eager mode copies it, whatever the scale."""
            at, count = tape.scalar(i[0], dtype), tape.scalar(old, dtype)
            if align_corners:
                return at * ((count - 1) / (at.like(new) - 1).max(1))
            step = at.like(1 / scale) if scale else count / new
            return count.equals(new).select(at, ((at + 0.5) * step - 0.5).max(0))

        lows = tape.compute([new], lambda i: source(i).to(torch.int64).min(old - 1))
        shares = tape.compute([new], lambda i: (source(i) - lows[i]).min(1))

        def element(i: Indices) -> Scalar:
            def pixel(at: Scalar) -> Scalar:
                return tape.look_up([at], [old], lambda k: x[i[:d] + k + i[d + 1 :]]).to(dtype)

            low, share = lows[i[d : d + 1]], shares[i[d : d + 1]]
            high = tape.scalar(old).equals(new).select(low, (low + 1).min(old - 1))
            return (1 - share) * pixel(low) + share * pixel(high)

        return tape.compute([*x.shape[:d], new, *x.shape[d + 1 :]], element)

    return functools.reduce(along, reversed(range(2, x.rank)), x)


def _nearest_without_scales(rank: int) -> None:
    @decomposes(f"upsample_nearest{rank}d.default")
    def decompose(x: Any, size: Sequence[Any], *scales: float | None) -> Any:
        """One of eager mode's kernels ignores the scale of an axis that it keeps or doubles."""
        is_ignored = [
            scale is not None and scale % 1 != 0 and bool(new == old or new == 2 * old)
            for old, new, scale in zip(x.shape[2:], size, scales, strict=True)
        ]
        if not any(is_ignored):
            return NotImplemented
        # That kernel takes small images, and those with more than three channels last.
        layout = torch.channels_last if rank == 2 else torch.channels_last_3d
        is_small = rank == 2 and sum(size) <= 128
        if not (is_small or (x.is_contiguous(memory_format=layout) and x.shape[1] > 3)):
            return NotImplemented
        kept = [None if is_ignored[d] else scale for d, scale in enumerate(scales)]
        return getattr(torch.ops.aten, f"upsample_nearest{rank}d").default(x, size, *kept)


_nearest_without_scales(2)
_nearest_without_scales(3)


def _nearest(name: str, shift: float) -> None:
    def read(out: Result, x: Value, _: Any, *scales: float | None) -> Value:
        tape, sizes = out.tape, x.shape[2:]
        pairs = list(zip(sizes, out.shape[2:], strict=True))
        factors = [new // old if isinstance(old, int) else 2 for old, new in pairs]
        if all(
            all_same([old * factor], [new]) and scale in (None, factor)
            for (old, new), factor, scale in zip(pairs, factors, scales, strict=True)
        ):
            return out.compute(lambda i: x[[*i[:2], *map(floordiv, i[2:], factors)]])

        def element(i: Indices) -> Scalar:
            positions = []
            for index, (old, new), scale in zip(i[2:], pairs, scales, strict=True):
                # Eager mode works in float32, whose rounding decides some positions.
                step = tape.scalar(1 / scale, torch.float32) if scale else None
                step = tape.scalar(old, torch.float32) / new if step is None else step
                at = ((tape.scalar(index, torch.float32) + shift) * step).to(torch.int64)
                positions.append(at.min(old - 1))
            return tape.look_up(positions, sizes, lambda k: x[i[:2] + k])

        return out.compute(element)

    reads(" ".join(f"{name}{rank}d.default" for rank in (1, 2, 3)))(read)


_nearest("upsample_nearest", 0)
_nearest("_upsample_nearest_exact", 0.5)


def _antialiased(name: str, radius: int, weight_at: Callable[[Scalar], Scalar]) -> None:
    """The filter is stretched by the scale, and its taps within the image add up to 1."""

    def along(x: Value, d: int, new: int, step: float) -> Value:
        tape, old, stretch = x.tape, x.shape[d], max(step, 1)
        taps = [2 * math.ceil(radius * stretch) + 1]

        def tap(index: Any, k: Indices) -> tuple[Scalar, Scalar]:
            """Its position, which is moved into the image, and its weight."""
            centre = (tape.scalar(index, x.dtype) + 0.5) * step
            at = (centre - radius * stretch + 0.5).to(torch.int64).max(0) + tape.scalar(k[0])
            distance = abs(at.to(x.dtype) - centre + 0.5) / stretch
            return at.min(old - 1), ((at < old) & (distance < radius)).select(
                weight_at(distance), 0
            )

        def share(i: Indices) -> Scalar:
            total = tape.fold("add", taps, lambda k: tap(i[0], k)[1])
            return total.equals(0).select(0, tap(i[0], i[1:])[1] / total)

        shares = tape.compute([new, *taps], share)
        positions = tape.compute([new, *taps], lambda i: tap(i[0], i[1:])[0])

        def term(i: Indices, k: Indices) -> Scalar:
            at, weight = positions[[i[d], *k]], shares[[i[d], *k]]
            pixel = tape.look_up([at], [old], lambda j: x[i[:d] + j + i[d + 1 :]])
            return weight.equals(0).select(0, weight * pixel)

        shape = [*x.shape[:d], new, *x.shape[d + 1 :]]
        return tape.compute(shape, lambda i: tape.fold("add", taps, lambda k: term(i, k)))

    def read(out: Result, x: Value, _: Any, align_corners: bool, *scales: float | None) -> Any:
        if not x.dtype.is_floating_point:
            return NotImplemented
        x = x.to(working_type(x.dtype))
        for d in (3, 2):
            # The count of taps depends on both sizes, so they are fixed.
            old, new, scale = int(x.shape[d]), int(out.shape[d]), scales[d - 2]
            if align_corners:
                step = (old - 1) / (new - 1) if new > 1 else 0
            else:
                step = 1 / scale if scale else old / new
            x = along(x, d, new, step) if new != old else x
        return x

    reads(f"_upsample_{name}2d_aa.default")(read)


def _cubic(x: Scalar) -> Scalar:
    return (x < 1).select((1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


_antialiased("bilinear", 1, lambda x: 1 - x)
_antialiased("bicubic", 2, _cubic)
