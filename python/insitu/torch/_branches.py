"""Reads `torch.cond` as a branch of the tape.

A branch may write to its operands. What each such storage holds afterwards is a further result of
the branch, and the other branch gives the contents that the storage had before.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from insitu.torch._errors import UnsupportedError
from insitu.torch._reader import Reader
from insitu.torch._sizes import plain, same
from insitu.torch._storage import Layout, Snapshot, Storage
from insitu.torch._tape import Line, Value


class _Ending(NamedTuple):
    """How one branch ends."""

    line: Line
    """Its `yield`, which is filled in once both branches have been read."""
    results: Sequence[Any]
    values: list[Value]
    written: dict[Storage, Value]


def _read_branch(
    reader: Reader, branch: Callable[[], Any], before: dict[Storage, Snapshot]
) -> _Ending:
    tape, known = reader.tape, dict(reader.symbols.indices)
    results = branch()
    values = [
        reader.read(x) if torch.is_tensor(x) else tape.full([], tape.scalar(x)) for x in results
    ]
    contents = {storage: storage.rewind(snapshot) for storage, snapshot in before.items()}
    # The sizes that a branch binds do not exist outside it.
    reader.symbols.indices = known
    written = {storage: value for storage, value in contents.items() if value is not None}
    return _Ending(tape.call("yield"), results, values, written)


def _merge(reader: Reader, merged: Line, first: Any, second: Any) -> Any:
    """A fake result that stands for either of two, with new sizes where theirs differ."""
    tape, symbols = reader.tape, reader.symbols
    shape_env = torch._guards.active_fake_mode().shape_env
    if not torch.is_tensor(first):
        if same(first, second):
            return first
        number = shape_env.create_unbacked_symint()
        symbols.scalars[number.node.expr] = Value(tape, merged.number, torch.int64, [])[()]
        return number
    if (first.dtype, first.dim()) != (second.dtype, second.dim()):
        raise UnsupportedError("branches whose results differ in type or rank")
    shape = [*map(plain, first.shape)]
    for d, other in enumerate(second.shape):
        if not same(shape[d], other) or symbols.is_unbound(shape[d]):
            shape[d] = shape_env.create_unbacked_symint()
            torch._check(shape[d] >= 0)
            symbols.solve(shape[d], tape.index("extent", merged, d))
    result = torch.empty_permuted(shape, Layout.of(first).order(), dtype=first.dtype, device="cpu")
    reader.define(result, Value(tape, merged.number, first.dtype, shape).restated(shape))
    return result


def read_branches(
    reader: Reader, condition: Any, branches: Sequence[Callable[[], Any]], operands: Sequence[Any]
) -> tuple[Any, ...]:
    """Each of the two `branches` reads its graph on the operands, and gives its fake results."""
    tape = reader.tape
    if torch.is_tensor(condition):
        flag = reader.read(condition).reshape([]).to(torch.bool)
    else:
        flag = tape.full([], tape.scalar(condition, torch.bool))
    tensors = [*filter(torch.is_tensor, operands)]
    layouts = [*map(Layout.of, tensors)]
    before = {storage: storage.snapshot() for storage in map(reader.storage_of, tensors)}
    merged = tape.call("branch", flag)
    endings = []
    for branch in branches:
        endings.append(_read_branch(reader, branch, before))
        if not all(map(Layout.matches, layouts, map(Layout.of, tensors))):
            raise UnsupportedError("a branch that changes the sizes or strides of its operand")

    written = [storage for storage in before if any(storage in end.written for end in endings)]
    for end in endings:
        contents = [end.written.get(storage, before[storage].contents) for storage in written]
        tape.rewrite(end.line, "yield", *end.values, *contents)
    results = []
    for k, pair in enumerate(zip(*(end.results for end in endings), strict=True)):
        results.append(_merge(reader, tape.call("item", merged, k), *pair))
    for k, storage in enumerate(written, len(results)):
        layout = before[storage].layout
        storage.write(layout, tape.operator(layout.dtype, layout.shape, "item", merged, k))
    for end in endings:
        for result, own in zip(results, end.results, strict=True):
            if torch.is_tensor(own) and reader.knows(own) and reader.storage_of(own) in before:
                reader.storage_of(result).may_be(reader.storage_of(own))
    return tuple(results)
