"""Notices writes to tensors, at a cost that does not grow with their sizes.

A tensor's version misses a write through `.data`, and an inference tensor has none. But a storage
that is marked copy-on-write loses the mark when anything asks to write to it, and nothing is copied
while it has only one owner. So the mark serves as a dirty bit.
"""

import contextlib
import operator
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from insitu import _core
from insitu._arrays import Array

_is_marked = torch._C._is_cow_tensor
_address = torch.Tensor.const_data_ptr
_count = operator.attrgetter("count")


class _Marks:
    """How often a storage was marked. Its watches share this, since any may mark it again."""

    count = 0

    def renew(self, tensor: Any) -> None:
        if _is_marked(tensor):
            return
        # Memory that PyTorch did not allocate, such as a NumPy array's, cannot be marked.
        with contextlib.suppress(RuntimeError):
            torch._lazy_clone(tensor.detach())
            self.count += 1


_MARKS: weakref.WeakKeyDictionary[Any, _Marks] = weakref.WeakKeyDictionary()


class Watch:
    def __init__(self, tensors: Sequence[Any], arrays: list[Array]) -> None:
        """The arrays lie over the tensors."""
        self._contents = _core.Watch(arrays)
        self._addresses = [*map(_address, tensors)]
        self._marks = [_MARKS.setdefault(x.untyped_storage(), _Marks()) for x in tensors]
        for marks, tensor in zip(self._marks, tensors, strict=True):
            marks.renew(tensor)
        self._marked = [*map(_is_marked, tensors)]
        self._versioned = [
            k for k, x in enumerate(tensors) if not (self._marked[k] or x.is_inference())
        ]
        self._stamps = self._stamps_of(tensors)

    def changed(self, tensors: Sequence[Any]) -> list[int]:
        """The positions of those whose contents or addresses are no longer the first ones."""
        addresses = [*map(_address, tensors)]
        if addresses != self._addresses:
            return _differing(addresses, self._addresses)
        if [*map(_is_marked, tensors)] != self._marked:
            for marks, tensor in zip(self._marks, tensors, strict=True):
                marks.renew(tensor)
        stamps = self._stamps_of(tensors)
        if stamps == self._stamps:
            # A write through a pointer that was taken earlier leaves no other trace.
            return self._contents.glance()
        if changed := [*filter(self._contents.differs, _differing(stamps, self._stamps))]:
            return changed
        self._stamps = stamps
        return self._contents.glance()

    def _stamps_of(self, tensors: Sequence[Any]) -> list[int]:
        stamps = [*map(_count, self._marks)]
        for k in self._versioned:
            stamps[k] += tensors[k]._version
        return stamps


def _differing(a: Sequence[int], b: Sequence[int]) -> list[int]:
    return [k for k, number in enumerate(a) if number != b[k]]
