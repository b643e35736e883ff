"""A graph as a tape, with the way from PyTorch's arguments to its inputs and back."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_flatten

from insitu import _core
from insitu._arrays import Array
from insitu.torch._errors import UnsupportedError
from insitu.torch._graph import GraphReader
from insitu.torch._reader import Reader
from insitu.torch._sizes import Size, extent, is_empty, plain
from insitu.torch._storage import Layout, Storage
from insitu.torch._tape import DTYPE_NAMES, SYMBOLIC, Piece, Value

# The output that holds the symbolic sizes, strides and offsets of the results.
SIZES = "sizes'"


def array_of(tensor: Any) -> Array:
    """Over a contiguous tensor. Unlike `numpy()`, it takes bfloat16."""
    name = DTYPE_NAMES[tensor.dtype]
    return _core.array_at(tensor.data_ptr(), name, tensor.shape, tensor.untyped_storage())


@dataclasses.dataclass
class Port:
    """A dense run of the caller's memory, which is an input of the tape or else a constant."""

    name: str
    layout: Layout
    """Of the whole run, in the order of the addresses."""
    members: dict[int, int]
    """The arguments that lie in it, by position, with the byte at which each starts."""
    order: Sequence[int] | None = None
    """If it is one dense argument: that one's dimensions, from the outermost."""
    value: Value = dataclasses.field(init=False)
    storage: Storage = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.position, self._start = next(iter(self.members.items()))
        self.is_static = all(isinstance(size, int) for size in self.layout.shape)
        self._dtype = DTYPE_NAMES[self.layout.dtype]

    def array(self, arguments: Sequence[Any]) -> Array:
        tensor = arguments[self.position]
        shape = self.layout.shape
        if self.is_static:
            pass
        elif self.order is None:
            shape = [Layout.of(tensor).span()]
        else:
            shape = [tensor.shape[d] for d in self.order]
        # PyTorch takes `data_ptr` for a write.
        first = tensor.data_ptr() if self.storage.is_written else tensor.const_data_ptr()
        address = first - self._start
        return _core.array_at(address, self._dtype, shape, tensor.untyped_storage())


class Measured(NamedTuple):
    """A number that a call gives, at this position of the output SIZES."""

    position: int


class View(NamedTuple):
    """A result that is a tensor: strides over an argument's storage or over an output."""

    base: int | str
    layout: Layout
    start: int = 0
    """The byte at which the argument starts, as the layout's offset counts."""


class Argument(NamedTuple):
    """A result that is this very argument."""

    position: int


class Number(NamedTuple):
    """A result that is a Python number, which this output holds."""

    output: str


def declare_sizes(reader: Reader, name: str, shape: Sequence[Size]) -> list[Any]:
    """The dimensions of an input, each of which must be a constant or a size of the tape."""
    symbols = reader.symbols
    dimensions = []
    for axis, size in enumerate(shape):
        if symbols.is_unbound(size) and size.node.expr.is_Symbol:
            symbols.bind(size, f"{name}_dim{axis}")
        elif isinstance(size, torch.SymInt) and size.node.expr not in symbols.given:
            # It is derived from another size, as 2 * n is, or as n is once that has given it.
            own = symbols.new_size(f"{name}_dim{axis}", size)
            if symbols.is_unbound(size):
                symbols.solve(size, own)
            size = own
        dimensions.append(size)
    return dimensions


def source_of(reader: Reader, name: str, fixed: Sequence[tuple[Value, Array]]) -> _core.Source:
    """The tape, with these of its inputs made constants. The arrays are not copied."""
    lines = list(reader.tape.lines)
    constants = [array_of(tensor) for tensor in reader.constants]
    for value, array in fixed:
        lines[value.number] = f"constant {len(constants)}"
        constants.append(array)
    return _core.tape_source("\n".join(lines).encode(), name, constants)


class Program:
    def __init__(self, ports: Sequence[Port], arguments: Sequence[Any], names: Sequence[str]):
        """`arguments` are fake, and lie in the ports as their `members` say."""
        self.ports = ports
        self.counts: list[tuple[str, int, int]] = []
        """The name, position and sign of each int argument that the tape takes as a size."""
        self.has_outputs = False
        self._arguments = arguments
        self._reader = Reader()
        self._sizes: list[Size] = []
        self._outputs: dict[Storage, str] = {}
        self._declare_inputs(names)

    def _declare_inputs(self, names: Sequence[str]) -> None:
        reader, tape = self._reader, self._reader.tape
        for port in self.ports:
            shape = declare_sizes(reader, port.name, port.layout.shape)
            dtype = port.layout.dtype
            port.value = tape.value(dtype, shape, "input", port.name, dtype, shape)
        for position, (name, number) in enumerate(zip(names, self._arguments, strict=True)):
            if reader.symbols.is_unbound(number):
                # A size is never negative, and only a dimension of an input can give it.
                sign = 1 if number >= 0 else -1
                size = reader.symbols.new_size(name, number)
                tape.call("input", name, torch.bool, [size, 0])
                reader.symbols.solve(number, size * sign)
                self.counts.append((name, position, sign))
        for port in self.ports:
            contents = port.value if port.is_static else port.value.restated(port.layout.shape)
            port.storage = Storage(tape, port.layout, contents)
            reader.adopt(self._arguments[port.position], port.storage)

    def read(self, module: Any, floating: Collection[int], floats: dict[Any, float] | None) -> None:
        """Raises NeedsAddresses if the graph looks around an argument at a `floating` position."""
        reader, tape = self._reader, self._reader.tape
        reader.floating = {port.storage for port in self.ports if port.position in floating}
        layouts = {k: Layout.of(self._arguments[k]) for port in self.ports for k in port.members}
        leaves, self.structure = tree_flatten(
            GraphReader(module, reader, floats).read(self._arguments)
        )
        self.grad_mode = torch.is_grad_enabled()
        for port in self.ports:
            port.storage.require_certain()
        self.mutated = [port for port in self.ports if port.storage.is_written]
        self.restrided = {}
        for port in self.ports:
            for position in port.members:
                argument = self._arguments[position]
                if reader.storage_of(argument) is not port.storage:
                    raise UnsupportedError("giving an input another storage")
                if not _is_identical(Layout.of(argument), layouts[position]):
                    self.restrided[position] = self._view_of(argument)
        described: dict[int, Any] = {id(self._arguments[k]): Argument(k) for k in layouts}
        for leaf in leaves:
            if id(leaf) not in described:
                described[id(leaf)] = self._describe(leaf)
        self.results = [described[id(leaf)] for leaf in leaves]
        for port in self.mutated:
            tape.set_origin(port.storage.origin)
            final = port.storage.read(port.layout).restated(port.value.shape)
            self._output(f"{port.name}'", final, port.value)
        if self._sizes:
            pieces = [Piece([], [k], tape.scalar(size)) for k, size in enumerate(self._sizes)]
            self._output(SIZES, tape.assemble([len(pieces)], pieces))

    def source(self, fixed: Sequence[tuple[Port, Array]]) -> _core.Source:
        return source_of(self._reader, "graph", [(port.value, array) for port, array in fixed])

    def _output(self, name: str, value: Value, mutates: Value | None = None) -> str:
        self._reader.tape.call("output" if mutates is None else "mutate", name, value, mutates)
        self.has_outputs = True
        return name

    def _describe(self, leaf: Any) -> Any:
        tape = self._reader.tape
        if isinstance(leaf, torch.Tensor):
            if leaf.requires_grad:
                raise UnsupportedError("a result that needs gradients")
            return self._view_of(leaf)
        if not isinstance(leaf, SYMBOLIC):
            return leaf
        dtype = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64}.get(type(leaf))
        number = tape.full([], tape.scalar(leaf, dtype or torch.bool))
        return Number(self._output(f"number{len(tape.lines)}'", number))

    def _view_of(self, tensor: Any) -> View:
        def measured(size: Size) -> Size:
            if isinstance(size, int):
                return size
            self._sizes.append(size)
            return Measured(len(self._sizes) - 1)

        dtype, shape, strides, offset = Layout.of(tensor)
        layout = Layout(dtype, [*map(measured, shape)], [*map(measured, strides)], measured(offset))
        storage = self._reader.storage_of(tensor)
        for port in self.ports:
            if port.storage is storage:
                return View(port.position, layout, port.members[port.position])
        if storage not in self._outputs:
            self._reader.tape.set_origin(storage.origin)
            self._outputs[storage] = self._output(f"output{len(self._outputs)}", storage.whole())
        return View(self._outputs[storage], layout)


def _is_identical(a: Layout, b: Layout) -> bool:
    return a.matches(b) and str(a.strides) == str(b.strides)


def port_of(name: str, position: int, layout: Layout) -> Port:
    """For an argument that is alone. One with gaps or repeats is passed from end to end."""
    if not layout.is_dense(lambda a, b: bool(a == b)):
        return Port(name, Layout.row_major(layout.dtype, [extent(layout.span())]), {position: 0})
    order = list(range(len(layout.shape))) if is_empty(layout.shape) else layout.order()
    shape = [plain(layout.shape[d]) for d in order]
    return Port(name, Layout.row_major(layout.dtype, shape), {position: 0}, order)


def fake_of(layout: Layout) -> Any:
    return torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device="cpu")
