"""The runtime's own tensors, as a traced call saw them."""

import dataclasses
from types import SimpleNamespace
from typing import Any

import numpy as np

from insitu._arrays import Array


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor:
    """Where a value really was during a call, and what it held when its step was done."""

    name: str
    address: int
    strides: tuple[int, ...]
    """In bytes."""
    _contents: Array = dataclasses.field(repr=False)
    _storage: object = dataclasses.field(repr=False)
    """Keeps the addresses from passing to other arrays."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self._contents.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._contents.dtype

    def numpy(self) -> Array:
        """A copy of the contents. Later steps may have overwritten the real bytes."""
        return self._contents.copy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._contents, dtype=dtype)


def _footprint(tensor: Tensor | Array) -> Array:
    """An array at the tensor's addresses. It is for comparing, and is never read."""
    if not isinstance(tensor, Tensor):
        return tensor
    interface = {
        "version": 3,
        "data": (tensor.address, True),
        "shape": tensor.shape,
        "strides": tensor.strides,
        "typestr": f"|V{tensor.dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def shares_storage(a: Tensor | Array, b: Tensor | Array) -> bool:
    """Whether any byte of one was at the same address as a byte of the other.

    Each is a tensor from `Model.trace`, or an array that was given to it. Values that used the
    same part of the arena at different times count as sharing it.
    """
    return 0 not in (*a.shape, *b.shape) and np.shares_memory(_footprint(a), _footprint(b))
