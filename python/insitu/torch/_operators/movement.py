"""Operators that copy elements to other places. Views are no operators: see `_storage`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from insitu.torch._operators.table import Result, decomposes, reads
from insitu.torch._sizes import is_empty
from insitu.torch._tape import Index, Indices, Scalar, Value

aten = torch.ops.aten


@reads("cat prims.cat")
def concatenate(out: Result, parts: Sequence[Value], dim: int) -> Value:
    return out.operator("concat", [x.to(out.dtype) for x in parts if not is_empty(x.shape)], dim)


@reads("flip prims.rev")
def flip(out: Result, x: Value, dims: Sequence[int]) -> Value:
    flipped = {d % max(x.rank, 1) for d in dims}
    return out.compute(
        lambda i: x[[x.shape[d] - 1 - at if d in flipped else at for d, at in enumerate(i)]]
    )


@reads("repeat")
def repeat(out: Result, x: Value, counts: Sequence[Any]) -> Value:
    return out.operator("tile", x, counts)


@reads("prims.reshape")
def reshape(out: Result, x: Value, _: Any) -> Value:
    return x.reshape(out.shape)


def _triangle(name: str, keeps: Callable[[Scalar, Any], Scalar]) -> None:
    def read(out: Result, x: Value, diagonal: Any) -> Value:
        return out.compute(
            lambda i: keeps(out.tape.scalar(i[-1] - i[-2]), diagonal).select(x[i], 0)
        )

    reads(name)(read)


_triangle("tril", lambda above, diagonal: above <= diagonal)
_triangle("triu", lambda above, diagonal: above >= diagonal)


def _sides(padding: Sequence[Any], rank: int) -> tuple[list[Any], list[Any]]:
    """PyTorch lists the last dimension's two sides first."""
    missing = [0] * (rank - len(padding) // 2)
    return [*missing, *padding[-2::-2]], [*missing, *padding[::-2]]


@reads("constant_pad_nd")
def pad(out: Result, x: Value, padding: Sequence[Any], fill: Any) -> Value:
    return out.operator("pad", x, *_sides(padding, x.rank), out.tape.scalar(fill, x.dtype))


def _folding_pad(name: str, fold: Callable[[Index, Any], Index]) -> None:
    def read(out: Result, x: Value, padding: Sequence[Any]) -> Value:
        before, _ = _sides(padding, x.rank)
        first = x.rank - len(padding) // 2

        def source(i: Indices) -> Indices:
            return i[:first] + [
                fold(i[d] - before[d], x.shape[d] - 1) for d in range(first, x.rank)
            ]

        return out.compute(lambda i: x[source(i)])

    reads(" ".join(f"{name}_pad{rank}d" for rank in (1, 2, 3)))(read)


def _reflected(at: Index, last: Any) -> Index:
    return at.tape.index("min", at.tape.index("max", at, 0 - at), 2 * last - at)


_folding_pad("reflection", _reflected)
_folding_pad(
    "replication", lambda at, last: at.tape.index("min", at.tape.index("max", at, 0), last)
)


def _scatter_into_view(name: str) -> None:
    def decompose(x: Any, source: Any, *arguments: Any) -> Any:
        result = x.clone()
        getattr(aten, name)(result, *arguments).copy_(source)
        return result

    decomposes(f"{name}_scatter")(decompose)


for _name in ("slice", "select", "diagonal"):
    _scatter_into_view(_name)


@decomposes("as_strided_scatter prims.as_strided_scatter")
def as_strided_scatter(x: Any, source: Any, size: Any, stride: Any, offset: Any) -> Any:
    whole = x.as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0).clone()
    result = whole.as_strided(x.shape, x.stride(), x.storage_offset())
    result.as_strided(size, stride, offset).copy_(source)
    return result


@decomposes("prims.copy_to.default")
def copy_to(target: Any, source: Any) -> Any:
    return target.copy_(source)


# Its schema claims that it writes.
decomposes("prims.as_strided.default")(aten.as_strided)
