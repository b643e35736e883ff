"""Operators whose indices are data. One that is out of range makes the call fail.

Only `x[index]`, its assignment, `take`, `put` and `index_fill` count a negative index from the end.
Sums of half-width floats are kept in float32, and rounded once.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch

from insitu.torch._errors import UnsupportedError
from insitu.torch._operators.table import Result, decomposes, reads
from insitu.torch._sizes import Shape, extent, is_constant, is_empty, same
from insitu.torch._tape import Indices, Piece, Scalar, Value, working_type

aten = torch.ops.aten
_COMBINERS = {
    "add": "add", "sum": "add", "multiply": "mul", "prod": "mul", "amax": "max", "amin": "min",
}  # fmt: skip


def _vector(x: Value) -> Value:
    """These operators take a tensor of no dimensions for one of one element."""
    return x if x.rank > 0 else x.reshape([1])


def _replaced(entries: Sequence[Any], position: int, *new: Any) -> list[Any]:
    return [*entries[:position], *new, *entries[position + 1 :]]


@reads("embedding")
def embedding(out: Result, table: Value, ids: Value, *_: Any) -> Value:
    rows = table.shape[:1]
    return out.compute(lambda i: out.tape.look_up([ids[i[:-1]]], rows, lambda k: table[k + i[-1:]]))


@reads("index_select")
def index_select(out: Result, x: Value, dim: int, index: Value) -> Value:
    x, index = _vector(x), _vector(index)
    d = dim % x.rank

    def element(i: Indices) -> Scalar:
        return out.tape.look_up([index[[i[d]]]], [x.shape[d]], lambda k: x[_replaced(i, d, *k)])

    return out.tape.compute(_replaced(x.shape, d, *index.shape), element)


@reads("gather")
def gather(out: Result, x: Value, dim: int, index: Value, *_: Any) -> Value:
    x, index = _vector(x), _vector(index)
    d = dim % x.rank
    return out.tape.compute(
        index.shape,
        lambda i: out.tape.look_up([index[i]], [x.shape[d]], lambda k: x[_replaced(i, d, *k)]),
    )


@reads("scatter")
def scatter(out: Result, x: Value, dim: int, index: Value, source: Any, how: Any = None) -> Value:
    if is_empty(index.shape):
        return x
    tape, x, index = out.tape, _vector(x), _vector(index)
    d, dtype = dim % x.rank, x.dtype
    x = x if how is None else x.to(working_type(dtype))
    i, (target,) = tape.axes(index.shape), tape.axes([x.shape[d]])
    write = _replaced(i, d, target)
    body = _vector(source)[i] if isinstance(source, Value) else tape.scalar(source, dtype)
    if how is not None:
        body = tape.so_far(x.dtype, write).binary(_COMBINERS[how], body.to(x.dtype))
    return tape.overwrite(x, Piece(i, write, body, [(target, index[i].to(torch.int64))], [d]))


reads("scatter_add")(lambda *arguments: scatter(*arguments, "add"))  # type: ignore[call-arg]


@reads("scatter_reduce")
def scatter_reduce(
    out: Result, x: Value, dim: int, index: Value, source: Value, how: str, include_self: bool
) -> Value:
    tape, reducer = out.tape, "sum" if how == "mean" else how
    if not include_self:
        neutral = tape.full(source.shape, tape.identity(_COMBINERS[reducer], x.dtype))
        x = scatter(out, x, dim, index, neutral)
    totals = _vector(scatter(out, x, dim, index, source, reducer))
    if how != "mean":
        return totals
    counts = tape.full(totals.shape, tape.scalar(int(include_self)))
    counts = scatter(out, counts, dim, index, 1, "add")

    def mean(i: Indices) -> Scalar:
        total, count = totals[i].widen(), counts[i].max(1)
        return (
            total / count if total.is_float else total.formula("floor_quotient", total.like(count))
        )

    return tape.compute(totals.shape, mean)


@decomposes("index_reduce")
def index_reduce(x: Any, dim: int, index: Any, source: Any, how: str, include_self: bool) -> Any:
    shape = [-1 if d == dim % source.dim() else 1 for d in range(source.dim())]
    spread = index.long().reshape(shape).expand(source.shape)
    return x.scatter_reduce(dim, spread, source, how, include_self=include_self)


def _write_slices(x: Value, dim: int, index: Value, source: Value, adds: bool) -> Value:
    x, index, source = map(_vector, (x, index, source))
    return _put(_Selection(x, [*[None] * (dim % x.rank), index], wraps=False), source, adds)


@reads("index_copy")
def index_copy(out: Result, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _write_slices(x, dim, index, source, adds=False)


@reads("index_add")
def index_add(out: Result, x: Value, dim: int, index: Value, source: Value, alpha: Any) -> Value:
    if not isinstance(alpha, int | float) or alpha != 1:
        source = source.map(lambda v: (v.widen() * v.like(alpha)).to(v.dtype))
    return _write_slices(x, dim, index, source, adds=True)


@reads("index_fill")
def index_fill(out: Result, x: Value, dim: int, index: Value, fill: Any) -> Value:
    x, fill = _vector(x), out.tape.full([], out.element(fill, [], x.dtype))
    return _put(_Selection(x, [*[None] * (dim % x.rank), _vector(index)]), fill, accumulate=False)


def _require_broadcast(x: Value, whole: Shape) -> None:
    for size, other in zip(reversed(x.shape), [*reversed(whole), *[1] * x.rank], strict=False):
        if not is_constant(size, 1) and not same(size, other):
            x.tape.call("require_equal", size, other, "a tensor broadcasts to what is selected")


class _Selection:
    """What x[indices] selects, by NumPy's rules."""

    def __init__(self, x: Value, indices: Sequence[Value | None], wraps: bool = True) -> None:
        """If it `wraps`, a negative index counts from the end."""
        self.x = x
        self._wraps = wraps
        self.indices = {d: index for d, index in enumerate(indices) if index is not None}
        self.sizes = [x.shape[d] for d in self.indices]
        dims = list(self.indices)
        first = dims[0] if dims[-1] - dims[0] < len(dims) else 0
        rank = max(index.rank for index in self.indices.values())
        self.joint = slice(first, first + rank)
        """The dimensions that the indices broadcast to."""

    def shape(self) -> Shape:
        joint = [1] * (self.joint.stop - self.joint.start)
        for index in self.indices.values():
            for d, size in enumerate(index.shape, len(joint) - index.rank):
                joint[d] = joint[d] if is_constant(size, 1) else size
        for index in self.indices.values():
            _require_broadcast(index, joint)
        others = [size for d, size in enumerate(self.x.shape) if d not in self.indices]
        return [*others[: self.joint.start], *joint, *others[self.joint.start :]]

    def positions(self, i: Indices) -> list[Scalar]:
        elements = [x.broadcast_at(i[self.joint]).to(torch.int64) for x in self.indices.values()]
        pairs = zip(elements, self.sizes, strict=True)
        return [x.formula("from_end", size) for x, size in pairs] if self._wraps else elements

    def place(self, i: Indices, found: Indices) -> Indices:
        others, chosen = iter(i[: self.joint.start] + i[self.joint.stop :]), iter(found)
        return [next(chosen if d in self.indices else others) for d in range(self.x.rank)]


def is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _without_masks(indices: Sequence[Any]) -> list[Any]:
    return [i for each in indices for i in (each.nonzero().unbind(1) if is_mask(each) else [each])]


@decomposes("index.Tensor")
def index_by_masks(x: Any, indices: Sequence[Any]) -> Any:
    return aten.index(x, _without_masks(indices)) if any(map(is_mask, indices)) else NotImplemented


@reads("index.Tensor _unsafe_index")
def index(out: Result, x: Value, indices: Sequence[Value | None]) -> Value:
    chosen = _Selection(x, indices)
    return out.compute(
        lambda i: out.tape.look_up(
            chosen.positions(i), chosen.sizes, lambda k: x[chosen.place(i, k)]
        )
    )


@decomposes("index_put _index_put_impl _unsafe_index_put")
def put_by_masks(x: Any, indices: Sequence[Any], values: Any, accumulate: bool, *_: Any) -> Any:
    if not any(map(is_mask, indices)):
        return NotImplemented
    *skipped, mask = indices
    if values.numel() != 1 or any(index is not None for index in skipped):
        return aten.index_put(x, _without_masks(indices), values, accumulate)
    mask = mask.bool().reshape(*mask.shape, *[1] * (x.dim() - len(skipped) - mask.dim()))
    fill = values.reshape(()).to(x.dtype)
    return torch.empty_like(x).copy_(torch.where(mask, x + fill if accumulate else fill, x))


@reads("index_put _index_put_impl _unsafe_index_put")
def index_put(
    out: Result, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool, *_: Any
) -> Value:
    return _put(_Selection(x, indices), values, accumulate)


def _put(chosen: _Selection, values: Value, accumulate: bool) -> Value:
    x, tape, shape = chosen.x, chosen.x.tape, chosen.shape()
    _require_broadcast(values, shape)
    i, targets = tape.axes(shape), tape.axes(chosen.sizes)
    write = chosen.place(i, targets)
    body = values.broadcast_at([0] * (values.rank - len(i)) + i).to(x.dtype)
    if accumulate:
        x = x.to(working_type(x.dtype))
        body = tape.so_far(x.dtype, write) + body
    lookups = list(zip(targets, chosen.positions(i), strict=True))
    return tape.overwrite(x, Piece(i, write, body, lookups, [*range(len(i))[chosen.joint]]))


@decomposes("put")
def put(x: Any, index: Any, source: Any, accumulate: bool) -> Any:
    flat = aten.index_put(x.reshape(-1), [index.reshape(-1)], source.reshape(-1), accumulate)
    return torch.empty_like(x).copy_(flat.reshape(x.shape))


@decomposes("masked_scatter")
def masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    if source.numel() == 0:
        torch._assert_async(~mask.any(), "the source has fewer elements than the mask selects")
        return x.clone(memory_format=torch.contiguous_format)
    earlier = (mask.reshape(-1).cumsum(0) - 1).clamp(min=0)
    taken = source.reshape(-1).index_select(0, earlier).reshape(x.shape)
    return torch.where(mask, taken, x).contiguous()


@decomposes("masked_select")
def masked_select(x: Any, mask: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


@reads("nonzero")
def nonzero(out: Result, x: Value) -> Value:
    tape, count = out.tape, extent(out.fake.shape[0])
    found = tape.value(torch.int64, [], "nonzero", _vector(x))
    if out.symbols.is_unbound(count):
        out.symbols.solve(count, tape.index("extent", found, 1))
    return found.restated([max(x.rank, 1), count]).permute([1, 0])


@reads("searchsorted")
def search_sorted(
    out: Result, edges: Value, x: Any, _: bool, right: bool, side: str | None, sorter: Any
) -> Value:
    tape, dtype, count = out.tape, out.promoted_type(2), int(edges.shape[-1])
    if sorter is not None:
        # The bisection would not meet every position.
        inside = tape.fold("min", sorter.shape, lambda i: (sorter[i] >= 0) & (sorter[i] < count))
        tape.require(inside, "a position in the sorter is out of range")
        edges = gather(out, edges, -1, sorter)

    def position(i: Indices) -> Scalar:
        """By the same bisection as eager mode's, so edges out of order give the same answer."""
        value, row = out.element(x, i, dtype).widen(), i[: edges.rank - 1]
        low, high = tape.scalar(0), tape.scalar(count)
        for _ in range(count.bit_length()):
            middle = (low + high).binary("shift_right", tape.scalar(1))
            edge = tape.look_up([middle.min(count - 1)], [count], lambda k: edges[row + k])
            edge = edge.to(dtype).widen()
            stays = low.equals(high) | (edge > value if right or side == "right" else edge >= value)
            low, high = stays.select(low, middle + 1), stays.select(middle, high)
        return low

    return out.compute(position)


@decomposes("bucketize")
def bucketize(x: Any, edges: Any, in_int32: bool, right: bool) -> Any:
    return torch.searchsorted(edges, x, out_int32=in_int32, right=right)


@decomposes("repeat_interleave.Tensor")
def repeated_positions(counts: Any, total: Any) -> Any:
    ends = counts.cumsum(0)
    torch._assert_async((counts >= 0).all(), "a count of repeats is negative")
    if total is None:
        total = counts.sum().item()
    else:
        torch._assert_async(counts.sum() == total, "the repeats do not add up to output_size")
    torch._check(total >= 0)
    return (torch.arange(total)[:, None] >= ends).sum(1, dtype=counts.dtype)


@decomposes("take.default")
def take(x: Any, index: Any) -> Any:
    return x.reshape(-1)[index.reshape(-1)].reshape(index.shape)


@decomposes("nonzero_static.default")
def nonzero_static(x: Any, size: Any, fill: int) -> Any:
    """Each element goes to the row of its rank, or to a spare one."""
    is_set = x.reshape(-1) != 0
    rows = torch.where(is_set, is_set.cumsum(0) - 1, size).clamp(max=size)
    flat = torch.full([size + 1], -1).scatter(0, rows, torch.arange(x.numel()))[:size, None]
    sizes = [torch.sym_max(n, 1) for n in x.shape]
    columns = [flat // math.prod(sizes[d + 1 :]) % n for d, n in enumerate(sizes)]
    return torch.where(flat < 0, fill, torch.cat([flat[:, :0], *columns], 1))


@reads("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(out: Result, table: Value, ids: Value, offsets: Value, *others: Any) -> Any:
    _, mode, _, weights, has_last_offset, padding = others
    tape, wide = out.tape, working_type(table.dtype)
    (count,), (bags, width) = ids.shape, out[0].shape
    starts = scatter(out, tape.full([count + 1], tape.scalar(0)), 0, offsets, 1, "add")
    begun = tape.value(torch.int64, [count + 1], "cumulative", "add", starts, 0)

    def bag(i: Indices) -> Scalar:
        """Padding goes to a spare one."""
        is_outside = ids[i[:1]].equals(padding) | begun[i[:1]].equals(0)
        return is_outside.select(bags, (begun[i[:1]] - 1).min(bags - int(has_last_offset)))

    def element(i: Indices) -> Scalar:
        found = tape.look_up([ids[i[:1]]], table.shape[:1], lambda k: table[k + i[1:]]).to(wide)
        return found if weights is None else found * weights[i[:1]]

    zeros = tape.full([bags + 1, width], tape.scalar(0, wide))
    targets, rows = (tape.compute([count, width], body) for body in (bag, element))
    totals = scatter_reduce(out, zeros, 0, targets, rows, ("sum", "mean", "amax")[mode], False)

    def for_gradients() -> Value:
        raise UnsupportedError("the results of embedding_bag that only its gradient needs")

    return [out[0].compute(lambda i: totals[i]), *[for_gradients] * 3]


@decomposes("embedding_renorm")
def limit_rows(table: Any, ids: Any, most: float, order: float) -> Any:
    rows = table.index_select(0, ids.reshape(-1))
    norms = torch.linalg.vector_norm(rows, order, 1, keepdim=True)
    limited = torch.where(norms > most, rows * (most / (norms + 1e-7)), rows)
    return aten.index_put(table, [ids.reshape(-1)], limited)
