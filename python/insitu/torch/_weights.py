"""Compiles a program with its weights packed, and notices when they change."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from insitu import Model, _core
from insitu.torch._program import Port, Program
from insitu.torch._watch import Watch

# Packing that is outdated within so many calls did not pay.
_CALLS_THAT_PAY = 1000
# So many modules of one class, as the layers of a model are, each get packed weights.
_MOST_MODULES = 128
# After so many sets of weights that served only one call, new ones are no longer packed.
_MOST_WASTED = 4


def _is_weight(tensor: Any) -> bool:
    if isinstance(tensor, torch.nn.Parameter):
        return True
    # Dynamo marks buffers so.
    return getattr(tensor, "_dynamo_static_input_type", None) is not None


class _Packed:
    """Code that has these ports' present contents as constants."""

    def __init__(
        self,
        program: Program,
        ports: Sequence[Port],
        arguments: Sequence[Any],
        compile_source: Callable[[_core.Source], Model],
    ) -> None:
        arrays = [port.array(arguments) for port in ports]
        self.code = compile_source(program.source(list(zip(ports, arrays, strict=True))))
        self.ports = list(ports)
        packed = {port.name for port in ports}
        self.inputs = [port for port in program.ports if port.name not in packed]
        self.calls = 0
        self.is_repacked = False
        self._positions = [port.position for port in ports]
        self._watch = Watch([arguments[k] for k in self._positions], arrays)

    def changed(self, arguments: Sequence[Any]) -> Sequence[int]:
        """Positions in `ports`."""
        return self._watch.changed([*map(arguments.__getitem__, self._positions)])


class Packings:
    """The code of one program, for each set of weights that it is called with."""

    def __init__(
        self,
        program: Program,
        arguments: Sequence[Any],
        compile_source: Callable[[_core.Source], Model],
        freeze: bool,
    ) -> None:
        self._program = program
        self._compile = compile_source
        self._weights = [
            port
            for port in program.ports
            if freeze and port.is_static and len(port.members) == 1
            if not port.storage.is_written and _is_weight(arguments[port.position])
        ]
        self._positions = [port.position for port in self._weights]
        self._by_weights: dict[tuple[int, ...], _Packed] = {}
        self._unpacked: _Packed | None = None
        self._wasted = 0

    def find(self, arguments: Sequence[Any]) -> _Packed:
        key = tuple(map(id, map(arguments.__getitem__, self._positions)))
        packed = self._by_weights.get(key)
        if packed is None:
            packed = self._pack_new(key, arguments)
        elif changed := packed.changed(arguments):
            ports = packed.ports
            if packed.is_repacked and packed.calls < _CALLS_THAT_PAY:
                ports = [port for k, port in enumerate(ports) if k not in changed]
            packed = self._by_weights[key] = _Packed(self._program, ports, arguments, self._compile)
            packed.is_repacked = True
        packed.calls += 1
        return packed

    def _pack_new(self, key: tuple[int, ...], arguments: Sequence[Any]) -> _Packed:
        if self._wasted < _MOST_WASTED and len(self._by_weights) < _MOST_MODULES:
            packed = _Packed(self._program, self._weights, arguments, self._compile)
            self._by_weights[key] = packed
            forget = weakref.WeakMethod(self._forget)
            for position in self._positions:
                weakref.finalize(arguments[position], _call, forget, key)
            return packed
        self._unpacked = self._unpacked or _Packed(self._program, [], arguments, self._compile)
        return self._unpacked

    def _forget(self, key: tuple[int, ...]) -> None:
        packed = self._by_weights.pop(key, None)
        self._wasted += packed is not None and packed.calls == 1


def _call(method: weakref.WeakMethod[Callable[..., None]], key: tuple[int, ...]) -> None:
    if bound := method():
        bound(key)
