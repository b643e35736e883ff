"""PyTorch's mutable, strided storage, in terms of pure values.

A storage is the value that it holds now. A tensor is strides over it, so no view operator is ever
read: reading a tensor copies through its strides, and writing one gives the storage a new value.
The planner later finds which of those copies need not run.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from insitu.torch._errors import DoubtfulError, UnsupportedError
from insitu.torch._sizes import (
    Shape,
    Size,
    all_same,
    at_most,
    exact_quotient,
    extent,
    hint,
    is_constant,
    is_empty,
    plain,
    plain_stride,
    same,
)
from insitu.torch._tape import DType, Indices, Piece, Tape, Value


class Layout(NamedTuple):
    """Where a tensor's elements lie in its storage, counted in elements."""

    dtype: DType
    shape: Shape
    strides: Shape
    offset: Size = 0

    @staticmethod
    def of(tensor: Any) -> Layout:
        shape, strides = map(extent, tensor.shape), map(plain_stride, tensor.stride())
        offset = plain_stride(tensor.storage_offset())
        return Layout(tensor.dtype, tuple(shape), tuple(strides), offset)

    @staticmethod
    def row_major(dtype: DType, shape: Shape) -> Layout:
        return Layout(dtype, shape, [math.prod(shape[d + 1 :]) for d in range(len(shape))])

    def long_dimensions(self) -> list[int]:
        """Those that are not 1, from the outermost in memory to the innermost."""
        long = [d for d, size in enumerate(self.shape) if not is_constant(size, 1)]
        return sorted(long, key=lambda d: -hint(self.strides[d]))

    def order(self) -> list[int]:
        """The same, with each dimension of 1 left in its place."""
        long = iter(self.long_dimensions())
        return [d if is_constant(size, 1) else next(long) for d, size in enumerate(self.shape)]

    def is_dense(self, equal: Callable[[Size, Size], bool] = same) -> bool:
        """Whether some order of its dimensions is row-major."""
        count = 1
        for d in reversed(self.long_dimensions()):
            if not equal(self.strides[d], count):
                return is_empty(self.shape)
            count = count * self.shape[d]
        return True

    def span(self) -> Size:
        """From its first element to just past its last."""
        if is_empty(self.shape):
            return 0
        return plain(1 + sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True)))

    def may_repeat(self) -> bool:
        """Whether two of its elements might have one address."""
        reach = 1
        for d in reversed(self.long_dimensions()):
            if not at_most(reach, self.strides[d]):
                return _repeats(self)
            reach = reach + (self.shape[d] - 1) * self.strides[d]
        return False

    def matches(self, other: Layout) -> bool:
        return (
            self.dtype == other.dtype
            and same(self.offset, other.offset)
            and all_same(self.shape, other.shape)
            and all(same(self.strides[d], other.strides[d]) for d in self.long_dimensions())
        )


def _repeats(layout: Layout) -> bool:
    """By enumeration, for strides that interleave."""
    most_enumerated = 1 << 16
    if not all(isinstance(n, int) for n in (*layout.shape, *layout.strides)):
        return True
    if math.prod(layout.shape) > most_enumerated:
        return True
    addresses = {0}
    for size, stride in zip(layout.shape, layout.strides, strict=True):
        addresses = {address + i * stride for address in addresses for i in range(size)}
    return len(addresses) < math.prod(layout.shape)


class _Run(NamedTuple):
    """Neighbouring dimensions of a storage taken as one, and a view's index into it."""

    size: Size
    stride: Size
    first: Size
    steps: dict[int, Size]
    """By the view's dimension."""

    def end(self, view: Layout) -> Size:
        return plain(self.first + 1 + sum((view.shape[d] - 1) * s for d, s in self.steps.items()))

    def position(self, indices: Indices) -> Any:
        terms = (indices[d] * step for d, step in self.steps.items())
        return sum(terms, start=self.first)

    def joined(self, inner: _Run) -> _Run:
        steps = {d: plain(step * inner.size) for d, step in self.steps.items()}
        first = plain(self.first * inner.size + inner.first)
        return _Run(plain(self.size * inner.size), inner.stride, first, steps | inner.steps)


def _runs(whole: Layout, view: Layout) -> list[_Run]:
    """Joins the fewest dimensions of a dense storage such that the view's indices are affine."""
    dimensions = [(whole.shape[d], whole.strides[d]) for d in whole.long_dimensions()] or [(1, 1)]
    offset = view.offset
    left = [d for d in view.long_dimensions() if not is_constant(view.strides[d], 0)]
    runs: list[_Run] = []
    first: Size
    for size, stride in dimensions:
        if isinstance(offset, int) and isinstance(stride, int):
            first, offset = divmod(offset, stride)
        elif (first := exact_quotient(offset, stride)) is None:
            first = 0
        else:
            offset = 0
        quotients = {d: exact_quotient(view.strides[d], stride) for d in left}
        steps = {d: step for d, step in quotients.items() if step is not None}
        left = [d for d in left if d not in steps]
        runs.append(_Run(size, stride, first, steps))
    for k in reversed(range(1, len(runs))):
        if not (at_most(0, runs[k].first) and at_most(runs[k].end(view), runs[k].size)):
            runs[k - 1 : k + 1] = [runs[k - 1].joined(runs[k])]
    if left or not is_constant(offset, 0) or hint(runs[0].end(view)) > hint(runs[0].size):
        raise UnsupportedError("a view that reaches outside its tensor")
    return runs


def _reinterpreted(flat: Value, dtype: DType) -> Value:
    """As many whole elements of this type as the vector's bytes hold."""
    count = plain(flat.shape[0] * flat.dtype.itemsize // dtype.itemsize)
    return flat.tape.value(dtype, [count], "view_bytes", flat, dtype, [count])


class Snapshot(NamedTuple):
    """What a storage held at some time."""

    layout: Layout
    contents: Value


class Storage:
    def __init__(self, tape: Tape, layout: Layout, contents: Value | Callable[[], Value]) -> None:
        """`layout` is dense. Contents that are a function are made when they are first read."""
        self._tape = tape
        self._layout = layout
        self._contents = contents
        self._views: list[tuple[Layout, Value]] = []
        self.origin = tape.origin
        """Of the operator that last wrote it."""
        self.is_written = False
        self._twins: set[Storage] = set()
        self._is_in_doubt = False

    def may_be(self, other: Storage) -> None:
        """In some calls, eager mode has one storage for these two.

        That makes no difference until one of them is written and the other is then read.
        """
        twins = {self, other} | self._twins | other._twins
        for storage in twins:
            storage._twins = twins

    def require_certain(self) -> None:
        if self._is_in_doubt:
            raise DoubtfulError("a write to a tensor that is a view in only some calls")

    def snapshot(self) -> Snapshot:
        return Snapshot(self._layout, self._value())

    def rewind(self, snapshot: Snapshot) -> Value | None:
        """Undoes the writes since the snapshot. If there were any, gives what they had left."""
        is_written = self._contents is not snapshot.contents
        latest = self.read(snapshot.layout) if is_written else None
        self._layout, self._contents = snapshot
        self._views = []
        return latest

    def whole(self) -> Value:
        """All of its elements, in the order of their addresses."""
        return self._value().permute(self._layout.order())

    def is_empty(self) -> bool:
        return is_empty(self._layout.shape)

    def name_contents(self, name: str, after: int) -> None:
        """Names the value for `explain`, if it was made after so many lines of the tape."""
        if isinstance(self._contents, Value) and self._contents.number >= after:
            self._tape.call("name", self._contents, name)

    def read(self, view: Layout) -> Value:
        self.require_certain()
        if view.matches(self._layout):
            return self._value()
        if is_empty(view.shape):
            return self._tape.full(view.shape, self._tape.scalar(0, view.dtype))
        for known, value in self._views[-4:]:
            if view.matches(known):
                return value
        value, runs = self._grouped(view)
        found = self._tape.compute(view.shape, lambda i: value[[run.position(i) for run in runs]])
        self._views.append((view, found))
        return found

    def write(self, view: Layout, value: Value) -> None:
        if is_empty(view.shape):
            return
        if view.may_repeat():
            raise UnsupportedError("a write to a tensor whose elements share addresses")
        own = self._layout
        if view.dtype.itemsize > own.dtype.itemsize:
            # The storage might not be a whole number of the wider elements.
            parts = view.dtype.itemsize // own.dtype.itemsize
            shape = [*view.shape, parts]
            strides = [*(stride * parts for stride in view.strides), 1]
            view = Layout(own.dtype, shape, strides, view.offset * parts)
            value = self._tape.value(own.dtype, shape, "view_bytes", value, own.dtype, shape)
        if self._is_filled_by(view):
            self._layout, self._contents = view, value
        else:
            old, runs = self._grouped(view)
            i = self._tape.axes(view.shape)
            piece = Piece(i, [run.position(i) for run in runs], value[i])
            self._contents = self._tape.overwrite(old, piece)
            self._layout = Layout(view.dtype, old.shape, [run.stride for run in runs])
        self._views = [(view, value)]
        self.origin = self._tape.origin
        self.is_written = True
        for twin in self._twins - {self}:
            twin._is_in_doubt = True

    def _is_filled_by(self, view: Layout) -> bool:
        sizes = (math.prod(each.shape) * each.dtype.itemsize for each in (view, self._layout))
        return is_constant(view.offset, 0) and same(*sizes) and view.is_dense()

    def _value(self) -> Value:
        self.require_certain()
        if not isinstance(self._contents, Value):
            with self._tape.at_origin(self.origin):
                self._contents = self._contents()
        return self._contents

    def _grouped(self, view: Layout) -> tuple[Value, list[_Run]]:
        """The contents in the view's dtype, with a dimension for each run."""
        value, layout = self.whole(), self._layout
        if view.dtype != layout.dtype:
            value = _reinterpreted(value.reshape([plain(math.prod(value.shape))]), view.dtype)
            layout = Layout.row_major(view.dtype, value.shape)
        if is_empty(layout.shape):
            raise UnsupportedError("a view that reaches outside its tensor")
        runs = _runs(layout, view)
        for run in runs:
            # Only the example's sizes have shown that the view stays within the outermost run.
            for low, high in ((0, run.first), (run.end(view), run.size)):
                if isinstance(low, torch.SymInt) or isinstance(high, torch.SymInt):
                    self._tape.call("require_at_most", low, high, "a view leaves its tensor")
        return value.reshape([run.size for run in runs]), runs
