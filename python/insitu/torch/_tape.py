"""Writes the calls that build a graph, for src/tape/ to replay.

Nothing is computed here. An `Index`, a `Scalar` or a `Value` stands for the result of one line,
and their operators write further lines. So a kernel is written as in src/ops/:

    tape.compute(shape, lambda i: a[i] + b[i])
"""

from __future__ import annotations

import contextlib
import importlib.util
import platform
import struct
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch

from insitu.torch._errors import UnsupportedError
from insitu.torch._sizes import Shape, Size, all_same, is_constant

DType: TypeAlias = Any
Indices: TypeAlias = list[Any]
Body: TypeAlias = Callable[[Indices], "Scalar"]

_TYPE_NAMES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
)
DTYPE_NAMES = {getattr(torch, name): name for name in _TYPE_NAMES.split()}
_HAS_BFLOAT16 = importlib.util.find_spec("ml_dtypes") is not None
# PyTorch converts a float to the wider integer, and then drops the high bits.
_CONVERTED_THROUGH = {
    **dict.fromkeys((torch.int8, torch.int16, torch.uint16, torch.int32), torch.int32),
    **dict.fromkeys((torch.uint8, torch.uint32, torch.int64), torch.int64),
}
_EFFECTS = ("output ", "mutate ", "require_", "branch ", "loop ", "yield ")
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def name_of(dtype: DType) -> str:
    if dtype not in DTYPE_NAMES:
        raise UnsupportedError(f"tensors of {dtype}")
    if dtype == torch.bfloat16 and not _HAS_BFLOAT16:
        raise UnsupportedError("bfloat16 tensors without the package ml_dtypes")
    return DTYPE_NAMES[dtype]


def working_type(dtype: DType) -> DType:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


class Line:
    """The result of a line of a tape."""

    def __init__(self, tape: Tape, number: int) -> None:
        self.tape = tape
        self.number = number

    def __bool__(self) -> bool:
        raise TypeError("what a tape computes is not known while it is written")


def _index_operator(name: str, reflected: bool = False) -> Callable[[Index, Size], Index]:
    def apply(self: Index, other: Size) -> Index:
        return self.tape.index(name, *((other, self) if reflected else (self, other)))

    return apply


class Index(Line):
    """An integer over sizes and axes."""

    __add__ = __radd__ = _index_operator("+")
    __mul__ = __rmul__ = _index_operator("*")
    __sub__, __rsub__ = _index_operator("-"), _index_operator("-", reflected=True)
    __floordiv__, __mod__ = _index_operator("//"), _index_operator("mod")


def _scalar_operator(name: str, reflected: bool = False) -> Callable[[Scalar, Any], Scalar]:
    def apply(self: Scalar, other: Any) -> Scalar:
        other = self.like(other)
        return other.binary(name, self) if reflected else self.binary(name, other)

    return apply


class Scalar(Line):
    """One element. The other operand of an operator is converted to this one's dtype."""

    def __init__(self, tape: Tape, number: int, dtype: DType) -> None:
        super().__init__(tape, number)
        self.dtype = dtype

    __add__ = __radd__ = _scalar_operator("add")
    __mul__ = __rmul__ = _scalar_operator("mul")
    __sub__, __rsub__ = _scalar_operator("sub"), _scalar_operator("sub", reflected=True)
    __truediv__, __rtruediv__ = _scalar_operator("div"), _scalar_operator("div", reflected=True)
    __and__, __or__, __xor__ = map(_scalar_operator, ("and", "or", "xor"))
    __lt__, __gt__ = _scalar_operator("less"), _scalar_operator("less", reflected=True)
    __le__, __ge__ = _scalar_operator("less_equal"), _scalar_operator("less_equal", reflected=True)
    equals, min, max = map(_scalar_operator, ("equal", "min", "max"))

    def __neg__(self) -> Scalar:
        return self.unary("neg")

    def __invert__(self) -> Scalar:
        return self.unary("not")

    def __abs__(self) -> Scalar:
        return self.unary("abs")

    @property
    def is_float(self) -> bool:
        return bool(self.dtype.is_floating_point)

    def like(self, number: Any) -> Scalar:
        return self.tape.scalar(number, self.dtype)

    def unary(self, name: str) -> Scalar:
        return self.tape.element(self.dtype, "unary", name, self)

    def binary(self, name: str, other: Scalar) -> Scalar:
        if self.dtype == torch.bool:
            name = {"add": "or", "mul": "and"}.get(name, name)
        dtype = torch.bool if name in ("equal", "less", "less_equal") else self.dtype
        return self.tape.element(dtype, "binary", name, self, other)

    def formula(self, name: str, *others: Any) -> Scalar:
        """One of those in src/ops/formulas.h."""
        return self.tape.element(self.dtype, name, self, *others)

    def to(self, dtype: DType) -> Scalar:
        if dtype == self.dtype:
            return self
        if self.is_float and dtype in _CONVERTED_THROUGH:
            return self._truncated(_CONVERTED_THROUGH[dtype]).to(dtype)
        return self.tape.element(dtype, "cast", dtype, self)

    def _truncated(self, dtype: DType) -> Scalar:
        """Eager mode leaves a float out of range to the CPU. Arm saturates, as a cast does."""
        whole = self.tape.element(dtype, "cast", dtype, self)
        if platform.machine() != "x86_64":
            return whole
        lowest = torch.iinfo(dtype).min
        return (self.widen() < -float(lowest)).select(whole, lowest)

    def bits_as(self, dtype: DType) -> Scalar:
        return self.tape.element(dtype, "bitcast", dtype, self)

    def widen(self) -> Scalar:
        return self.to(working_type(self.dtype))

    def is_nan(self) -> Scalar:
        return ~self.equals(self)

    def select(self, if_true: Any, if_false: Any, how: str = "select") -> Scalar:
        """At least one of the two is a Scalar."""
        model = if_true if isinstance(if_true, Scalar) else if_false
        return self.tape.element(model.dtype, how, self, model.like(if_true), model.like(if_false))

    def guard(self, if_true: Any, if_false: Any) -> Scalar:
        """As `select`, but the side that is not chosen may load out of range."""
        return self.select(if_true, if_false, "guard")


class Value(Line):
    """A tensor with value semantics."""

    def __init__(self, tape: Tape, number: int, dtype: DType, shape: Shape) -> None:
        super().__init__(tape, number)
        self.dtype = dtype
        self.shape = tuple(shape)
        self.rank = len(self.shape)

    def __getitem__(self, indices: Sequence[Size]) -> Scalar:
        return self.tape.element(self.dtype, "at", self, indices)

    def broadcast_at(self, indices: Indices) -> Scalar:
        own = zip(indices[len(indices) - self.rank :], self.shape, strict=True)
        return self[[0 if is_constant(size, 1) else index for index, size in own]]

    def map(self, formula: Callable[[Scalar], Scalar]) -> Value:
        return self.tape.compute(self.shape, lambda i: formula(self[i]))

    def to(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else self.map(lambda x: x.to(dtype))

    def reshape(self, shape: Shape) -> Value:
        if all_same(shape, self.shape):
            return self
        return self.tape.value(self.dtype, shape, "reshape", self, shape)

    def permute(self, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return self
        shape = [self.shape[d] for d in order]
        return self.tape.compute(shape, lambda i: self[[i[order.index(d)] for d in sorted(order)]])

    def restated(self, shape: Shape) -> Value:
        """With its sizes spelt as these. A call fails if they differ."""
        return self.tape.value(self.dtype, shape, "restate_shape", self, shape)


class Piece(NamedTuple):
    """See src/kernel/kernel.h."""

    axes: Indices
    write: Indices
    body: Scalar
    lookups: Sequence[tuple[Index, Scalar]] = ()
    sequential: Sequence[int] = ()


class Tape:
    def __init__(self, read_symbolic: Callable[[Any, bool], Any]) -> None:
        """`read_symbolic` gives a Scalar for a symbolic number, or with False an index."""
        self.lines: list[str] = []
        self._read_symbolic = read_symbolic
        self._shared: dict[str, int] = {}
        self.origin: tuple[str, str, int] = ("", "", 0)

    def spell(self, argument: Any) -> str:
        if isinstance(argument, Line):
            return f"%{argument.number}"
        if isinstance(argument, int):
            return str(int(argument))
        if isinstance(argument, str):
            return "'" + urllib.parse.quote(argument, errors="surrogateescape")
        if isinstance(argument, list | tuple):
            return " ".join(["[", *map(self.spell, argument), "]"])
        if isinstance(argument, float):
            return f"#{struct.unpack('q', struct.pack('d', argument))[0]}"
        if isinstance(argument, torch.SymInt):
            return self.spell(self._read_symbolic(argument, False))
        return "_" if argument is None else "'" + name_of(argument)

    def text_of(self, name: str, *arguments: Any) -> str:
        return " ".join([name, *map(self.spell, arguments)])

    def call(self, name: str, *arguments: Any) -> Line:
        self.lines.append(self.text_of(name, *arguments))
        return Line(self, len(self.lines) - 1)

    def rewrite(self, line: Line, name: str, *arguments: Any) -> None:
        """The arguments must have been made before that line."""
        self.lines[line.number] = self.text_of(name, *arguments)

    def find_used(self, numbers: Iterable[int]) -> set[int]:
        """Those of these lines that an output, a requirement or the end of a block depends on."""
        needed: set[int] = set()
        for number, line in reversed(list(enumerate(self.lines))):
            if number in needed or line.startswith(_EFFECTS):
                needed.update(int(word[1:]) for word in line.split() if word.startswith("%"))
        return needed.intersection(numbers)

    def _call_once(self, name: str, *arguments: Any) -> int:
        text = self.text_of(name, *arguments)
        number = self._shared.setdefault(text, len(self.lines))
        if number == len(self.lines):
            self.lines.append(text)
        return number

    def set_origin(self, origin: tuple[str, str, int]) -> None:
        """The operator, file and line of what follows."""
        if origin != self.origin:
            self.origin = origin
            self.call("origin", *origin)

    @contextlib.contextmanager
    def at_origin(self, origin: tuple[str, str, int]) -> Iterator[None]:
        before = self.origin
        self.set_origin(origin)
        yield
        self.set_origin(before)

    # Indices and scalars.

    def index(self, name: str, *arguments: Any) -> Index:
        return Index(self, self._call_once(name, *arguments))

    def axes(self, extents: Shape) -> Indices:
        return [Index(self, self.call("axis", extent).number) for extent in extents]

    def bind_size(self, number: Scalar) -> Index:
        """A size that data decides. A call fails if it is negative."""
        held = self.full([], number.to(torch.int64))
        return Index(self, self.call("bind_size", held).number)

    def element(self, dtype: DType, name: str, *arguments: Any) -> Scalar:
        return Scalar(self, self._call_once(name, *arguments), dtype)

    def scalar(self, number: Any, dtype: DType = torch.int64) -> Scalar:
        """A Python number, a symbolic one, an Index or a Scalar, converted to this dtype."""
        if isinstance(number, SYMBOLIC):
            number = self._read_symbolic(number, True)
        if isinstance(number, Index):
            number = self.element(torch.int64, "index", number)
        if isinstance(number, Scalar):
            return number.to(dtype)
        if isinstance(number, complex):
            raise UnsupportedError("complex numbers")
        if dtype.is_floating_point or dtype == torch.bool:
            return self.element(dtype, "number", dtype, float(number))
        return self.element(dtype, "integer", dtype, (int(number) + 2**63) % 2**64 - 2**63)

    def require(self, holds: Scalar, message: str) -> None:
        """A call fails unless this bool, which data decides, is true."""
        self.call("require_equal", self.bind_size(holds), 1, message)

    def identity(self, reducer: str, dtype: DType) -> Scalar:
        return self.element(dtype, "identity", reducer, dtype)

    def in_range(self, indices: Indices, sizes: Shape) -> Scalar:
        inside = self.scalar(True, torch.bool)
        for index, size in zip(indices, sizes, strict=True):
            inside = inside & (self.scalar(index) >= 0) & (self.scalar(index) < size)
        return inside

    def fold(self, reducer: str, extents: Shape, body: Body) -> Scalar:
        """The add, mul, min or max of `body` over new axes."""
        axes = self.axes(extents)
        element = body(axes).widen()
        return self.element(element.dtype, "fold", reducer, axes, element) if axes else element

    def look_up(self, positions: Sequence[Scalar], extents: Shape, body: Body) -> Scalar:
        """`body` at indices that data gives. A call fails if one is out of range."""
        axes = self.axes(extents)
        found = body(axes)
        for axis, position in reversed(list(zip(axes, positions, strict=True))):
            found = self.element(found.dtype, "lookup", axis, position.to(torch.int64), found)
        return found

    def so_far(self, dtype: DType, indices: Indices) -> Scalar:
        """What the kernel has already written there."""
        return self.element(dtype, "so_far", dtype, indices)

    # Tensors.

    def value(self, dtype: DType, shape: Shape, name: str, *arguments: Any) -> Value:
        return Value(self, self.call(name, *arguments).number, dtype, shape)

    def operator(self, dtype: DType, shape: Shape, name: str, *arguments: Any) -> Value:
        """An operator that works out a shape of its own, which must turn out to be this one."""
        return self.value(dtype, shape, name, *arguments).restated(shape)

    def assemble(self, shape: Shape, pieces: Sequence[Piece]) -> Value:
        dtype = pieces[0].body.dtype
        return self.value(dtype, shape, "assemble", dtype, shape, pieces)

    def compute(self, shape: Shape, body: Body) -> Value:
        axes = self.axes(shape)
        return self.assemble(shape, [Piece(axes, axes, body(axes))])

    def full(self, shape: Shape, element: Scalar) -> Value:
        return self.compute(shape, lambda _: element)

    def overwrite(self, x: Value, piece: Piece) -> Value:
        """A copy of `x`, over which the piece then writes."""
        axes = self.axes(x.shape)
        return self.assemble(x.shape, [Piece(axes, axes, x[axes]), piece])

    def items(self, results: Line, types: Sequence[Any]) -> list[Value]:
        """The values of a list, which have the dtypes and the shapes of `types`."""
        return [self.value(t.dtype, t.shape, "item", results, k) for k, t in enumerate(types)]

    def loop(
        self,
        trips: Size,
        initial: Sequence[Value],
        body: Callable[..., Sequence[Value]],
    ) -> list[Value]:
        """The carried values after so many trips of `body(trip, *carried)`."""
        results = self.call("loop", trips, initial)
        entered = self.call("enter")
        carried = self.items(self.call("item", entered, 1), initial)
        self.call("yield", *body(self.index("item", entered, 0), *carried))
        return self.items(results, initial)
