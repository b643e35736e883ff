"""Operators that read an image between its pixels."""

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


def _whole_factors(name: str, x: Any, size: Sequence[Any]) -> tuple[int, ...]:
    """Where an axis grows by one of these, eager mode ignores the scale that it was given."""
    if "linear" in name:
        return (1,)
    if not name.startswith("upsample_nearest") or x.dim() == 3:
        return ()
    # Only one of its kernels for the nearest pixel does so, and these are the inputs that it takes.
    layout = torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    is_small = x.dim() == 4 and sum(size) <= 128
    return (1, 2) if is_small or (x.is_contiguous(memory_format=layout) and x.shape[1] > 3) else ()


def _resizing(name: str, rank: int) -> None:
    operator = getattr(torch.ops.aten, name).default

    @decomposes(f"{name}.vec")
    def by_factors(x: Any, size: Any, *others: Any) -> Any:
        *corners, scales = others
        size = upsample_compute_output_size(x.shape, size, scales)
        return operator(x, size, *corners, *(scales or [None] * rank))

    @decomposes(f"{name}.default")
    def without_ignored_scales(x: Any, size: Any, *others: Any) -> Any:
        corners, scales = others[:-rank], others[-rank:]
        ignored = [
            scale is not None
            and scale % 1 != 0
            and any(new == old * k and k in _whole_factors(name, x, size) for k in (1, 2))
            for old, new, scale in zip(x.shape[2:], size, scales, strict=True)
        ]
        if not any(ignored):
            return NotImplemented
        return operator(
            x, size, *corners, *(None if ignored[d] else scales[d] for d in range(rank))
        )


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    for _name in (f"upsample_{_linear}", "upsample_nearest", "_upsample_nearest_exact"):
        _resizing(f"{_name}{_rank}d", _rank)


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
