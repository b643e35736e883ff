"""Compiles a program with its weights packed, and notices when they change."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from insitu.torch._program import Port, Program
from insitu.torch._settings import Settings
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
    """Code that has some of these ports' present contents as constants."""

    def __init__(
        self, program: Program, ports: Sequence[Port], arguments: Sequence[Any], settings: Settings
    ) -> None:
        arrays = {port.position: port.array(arguments) for port in ports}
        self.watch = None if settings.freeze else Watch(arguments, arrays)
        packed = set(self.watch.positions if self.watch else arrays)
        settings.note_unpacked([port.name for port in ports if port.position not in packed])
        self.ports = [port for port in ports if port.position in packed]
        self.inputs = [port for port in program.ports if port.position not in packed]
        constants = [(port, arrays[port.position]) for port in self.ports]
        self.code = settings.compile(program.source(constants))
        self.calls = 0
        self.is_repacked = False


class Packings:
    """The code of one program, for each set of weights that it is called with."""

    def __init__(self, program: Program, arguments: Sequence[Any], settings: Settings) -> None:
        self._program = program
        self._settings = settings
        self._weights = [
            port
            for port in program.ports
            if settings.freeze is not False and port.is_static and len(port.members) == 1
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
        elif packed.watch and (changed := packed.watch.changed(arguments)):
            ports = packed.ports
            if packed.is_repacked and packed.calls < _CALLS_THAT_PAY:
                ports = [port for port in ports if port.position not in changed]
            packed = self._by_weights[key] = _Packed(
                self._program, ports, arguments, self._settings
            )
            packed.is_repacked = True
        packed.calls += 1
        return packed

    def _pack_new(self, key: tuple[int, ...], arguments: Sequence[Any]) -> _Packed:
        if self._wasted < _MOST_WASTED and len(self._by_weights) < _MOST_MODULES:
            packed = _Packed(self._program, self._weights, arguments, self._settings)
            self._by_weights[key] = packed
            forget = weakref.WeakMethod(self._forget)
            for position in self._positions:
                weakref.finalize(arguments[position], _call, forget, key)
            return packed
        self._unpacked = self._unpacked or _Packed(self._program, [], arguments, self._settings)
        return self._unpacked

    def _forget(self, key: tuple[int, ...]) -> None:
        packed = self._by_weights.pop(key, None)
        self._wasted += packed is not None and packed.calls == 1


def _call(method: weakref.WeakMethod[Callable[..., None]], key: tuple[int, ...]) -> None:
    if bound := method():
        bound(key)
