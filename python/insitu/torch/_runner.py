"""Calls a compiled graph on PyTorch's tensors."""

from __future__ import annotations

import contextvars
import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from insitu import _core
from insitu._arrays import Array
from insitu._errors import Error, InternalError
from insitu.torch._errors import CallError, UnsupportedError
from insitu.torch._graph import example_of
from insitu.torch._program import SIZES, Argument, Measured, Number, Program, View
from insitu.torch._settings import Settings, flushes_subnormals
from insitu.torch._storage import Layout
from insitu.torch._tracing import (
    bytes_of,
    float_arguments,
    placeholders,
    placement,
    read_placed,
)
from insitu.torch._weights import Packings

_MOST_PLACEMENTS = 64

called: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("called", default=None)
"""While it holds a list, each model that runs is appended."""

# The entry to the OpenMP threads that PyTorch's own operators run on, if it was built with them.
_TEAM = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_TEAM_ADDRESS = ctypes.cast(_TEAM or 0, ctypes.c_void_p).value or 0


def tensor_of(array: Array) -> Any:
    if array.size == 0:  # It may be meant for `out=`, so its storage must be one that can grow.
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="cpu")
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16).detach()
    return torch.from_numpy(array)


def _resolved(layout: Layout, sizes: Sequence[int]) -> Layout:
    def number(size: Any) -> Any:
        return sizes[size.position] if type(size) is Measured else size

    dtype, shape, strides, offset = layout
    return Layout(dtype, [*map(number, shape)], [*map(number, strides)], number(offset))


def _view(view: View, base: Any, sizes: Sequence[int]) -> Any:
    dtype, shape, strides, offset = _resolved(view.layout, sizes) if sizes else view.layout
    offset += (base.storage_offset() * base.element_size() - view.start) // dtype.itemsize
    if dtype == base.dtype and isinstance(view.base, int) and not base.requires_grad:
        return base.as_strided(shape, strides, offset)
    return base.new_empty(0, dtype=dtype).set_(base.untyped_storage(), offset, shape, strides)


class _Callable:
    """A program with its code."""

    def __init__(self, program: Program, settings: Settings) -> None:
        self.program = program
        self._settings = settings
        self._packings: dict[bool, Packings] = {}
        """By whether the code flushes subnormal numbers."""
        self._lock = threading.Lock()
        self._written = [k for port in program.mutated for k in port.members]

    def find_code(self, arguments: Sequence[Any]) -> Any:
        if not self.program.has_outputs:
            return None
        with self._lock:
            flushes = flushes_subnormals()
            if flushes not in self._packings:
                self._packings[flushes] = Packings(self.program, arguments, self._settings)
            return self._packings[flushes].find(arguments)

    def has_overlap(self, arguments: Sequence[Any]) -> bool:
        """Whether the bytes of a mutated argument meet another's."""
        if not self._written:
            return False
        spans = [
            (*bytes_of(arguments[p.position]), p.storage.is_written) for p in self.program.ports
        ]
        any_end = written_end = 0
        for begin, end, is_written in sorted(spans):
            if begin < end and begin < (any_end if is_written else written_end):
                return True
            any_end = max(any_end, end)
            written_end = max(written_end, end) if is_written else written_end
        return False

    def run(self, packed: Any, arguments: Sequence[Any]) -> Any:
        program = self.program
        outputs = self._outputs(packed, arguments) if packed else {}
        sizes = outputs.pop(SIZES).tolist() if SIZES in outputs else ()
        bases = {name: tensor_of(array) for name, array in outputs.items()}
        made: dict[int, Any] = {}
        for result in program.results:
            if id(result) in made:
                continue
            if type(result) is View:
                is_argument = isinstance(result.base, int)
                base = arguments[result.base] if is_argument else bases[result.base]  # type: ignore[index]
                made[id(result)] = _view(result, base, sizes)
            elif type(result) is Argument:
                made[id(result)] = arguments[result.position]
            else:
                made[id(result)] = bases[result.output].item() if type(result) is Number else result
        moved = {k: _view(v, arguments[v.base], sizes) for k, v in program.restrided.items()}  # type: ignore[index]
        for position, like in moved.items():
            arguments[position].as_strided_(like.shape, like.stride(), like.storage_offset())
        return program.structure.unflatten([made[id(result)] for result in program.results])

    def _outputs(self, packed: Any, arguments: Sequence[Any]) -> dict[str, Array]:
        inputs = {port.name: port.array(arguments) for port in packed.inputs}
        for name, position, sign in self.program.counts:
            inputs[name] = np.empty((arguments[position] * sign, 0), bool)
        if (models := called.get()) is not None:
            models.append(packed.code)
        _core.use_team(_TEAM_ADDRESS)
        try:
            return packed.code.run(inputs)  # type: ignore[no-any-return]
        except InternalError:
            raise
        except Error as error:
            raise CallError(str(error)) from None
        finally:
            _core.use_team(0)
            if self._written:
                torch.autograd.graph.increment_version([arguments[k] for k in self._written])


class Runner:
    """What Dynamo calls in place of a graph."""

    def __init__(
        self, module: Any, apart: Program | None, settings: Settings, is_guarded: bool = True
    ) -> None:
        """`apart` is from `read_apart`. Unless `is_guarded`, arguments may have other strides."""
        self._module = module
        self._settings = settings
        self._apart = None if apart is None else _Callable(apart, settings)
        self._placed: dict[Any, _Callable | None] = {}
        self._exposed: set[int] = set()
        self._floats = float_arguments(module)
        self._examples = None if is_guarded else [example_of(n) for n in placeholders(module)]
        self._sets_grad_mode = any(
            node.target is torch._C._set_grad_enabled for node in module.graph.nodes
        )
        self._reasons: set[str] = set()
        self._is_eager = False

    def __call__(self, *arguments: Any) -> Any:
        try:
            chosen = None if self._is_eager else self._choose(arguments)
            packed = chosen.find_code(arguments) if chosen else None
        except Error as error:
            self._refuse(error)
            self._is_eager = True
            chosen = None
        if chosen is None:
            return self._module.forward(*arguments)
        results = chosen.run(packed, arguments)
        if self._sets_grad_mode:
            torch.set_grad_enabled(chosen.program.grad_mode)
        return results

    def _refuse(self, reason: object) -> None:
        if str(reason) not in self._reasons:
            self._settings.refuse(reason)
            self._reasons.add(str(reason))

    def _choose(self, arguments: Sequence[Any]) -> _Callable | None:
        apart = self._apart
        fits = apart and self._is_as_traced(apart.program, arguments)
        if apart and fits and not apart.has_overlap(arguments):
            return apart
        key = placement(arguments, self._exposed, self._floats)
        if key in self._placed:
            return self._placed[key]
        if len(self._placed) >= _MOST_PLACEMENTS:
            self._refuse(f"more than {_MOST_PLACEMENTS} ways for a graph's inputs to lie in memory")
            return None
        placed = None
        try:
            placed = _Callable(read_placed(self._module, arguments, self._exposed), self._settings)
        except UnsupportedError as error:
            self._refuse(error)
        self._placed[placement(arguments, self._exposed, self._floats)] = placed
        return placed

    def _is_as_traced(self, program: Program, arguments: Sequence[Any]) -> bool:
        """An eager operator may give other strides than PyTorch foresaw."""
        if self._examples is None:
            return True
        for port in program.ports:
            tensor, example = arguments[port.position], self._examples[port.position]
            if tensor.dtype != example.dtype or tensor.dim() != example.dim():
                return False
            if port.is_static:
                if (tensor.shape, tensor.stride()) != (example.shape, example.stride()):
                    return False
            elif port.order is None or not tensor.permute(port.order).is_contiguous():
                return False
        return True
