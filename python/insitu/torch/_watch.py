"""Finds the weights whose every write can be seen, and sees those writes without reading them.

A tensor's version misses a write through `.data`, and an inference tensor has none. But a storage
that is marked copy-on-write loses the mark when anything asks to write to it, and nothing is copied
while it has only one owner. So the mark serves as a dirty bit for memory that PyTorch allocated.
The weights of a mapped checkpoint cannot be marked, and src/tape/file_watch.h watches their pages.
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


def _is_lent(tensor: Any) -> bool:
    """Whether something else holds the memory, as a NumPy array or a DLPack capsule would.

    Those write without asking PyTorch. A view looks the same from here, and yes is the safe answer.
    """
    storage = tensor.untyped_storage()
    own_holders = 2  # The tensor, and the storage's Python object.
    holders: int = torch._C._storage_Use_Count(storage._cdata)
    return holders > own_holders or tensor._use_count() > 1 or storage.is_shared()


class _Marks:
    """How often a storage was marked. Its watches share this, since any may mark it again."""

    count = 0

    def renew(self, tensor: Any) -> bool:
        """Gives whether the storage is marked now."""
        if not _is_marked(tensor) and not _is_lent(tensor):
            # Memory that PyTorch did not allocate, such as a NumPy array's, cannot be marked.
            with contextlib.suppress(RuntimeError):
                torch._lazy_clone(tensor.detach())
                self.count += 1
        return bool(_is_marked(tensor))


_MARKS: weakref.WeakKeyDictionary[Any, _Marks] = weakref.WeakKeyDictionary()


class Watch:
    """Over some of a call's arguments, which it names by their positions."""

    def __init__(self, arguments: Sequence[Any], arrays: dict[int, Array]) -> None:
        """Watches those of `arrays` that it can. Each array lies over the argument of its key."""
        self._files = _core.FileWatch()
        self._marks: dict[int, _Marks] = {}
        self.positions: list[int] = []
        for k, array in arrays.items():
            marks = _MARKS.setdefault(arguments[k].untyped_storage(), _Marks())
            if marks.renew(arguments[k]):
                self._marks[k] = marks
            elif not self._files.add(k, _address(arguments[k]), array.nbytes):
                continue
            self.positions.append(k)
        self._addresses = [_address(arguments[k]) for k in self.positions]
        self._contents = _core.Watch([arrays[k] for k in self._marks])
        self._counts = [*map(_count, self._marks.values())]

    def changed(self, arguments: Sequence[Any]) -> list[int]:
        """Those that have other contents now, or that can no longer be watched."""
        addresses = [*map(_address, map(arguments.__getitem__, self.positions))]
        if addresses != self._addresses:
            return [self.positions[n] for n in _differing(addresses, self._addresses)]
        marked = [*self._marks]
        if not all(map(_is_marked, map(arguments.__getitem__, marked))) and (
            lent := [k for k in marked if not self._marks[k].renew(arguments[k])]
        ):
            return lent
        counts = [*map(_count, self._marks.values())]
        if counts != self._counts:
            # Much that only reads a tensor asks to write to it, so the contents decide.
            if changed := [*filter(self._contents.differs, _differing(counts, self._counts))]:
                return [marked[n] for n in changed]
            self._counts = counts
        return self._files.changed() + [marked[n] for n in self._contents.glance()]


def _differing(a: Sequence[int], b: Sequence[int]) -> list[int]:
    return [k for k, number in enumerate(a) if number != b[k]]
