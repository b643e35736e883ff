"""What an ONNX model declares, and how values that are not plain tensors reach its code.

Compiled code has only tensors, so a sequence `xs` is `xs[0]`, `xs[1]` and so on. Each length of a
sequence, presence of an optional and set of overridden initializers needs code of its own. A
tensor of a narrow type, such as float8 or int4, passes as its bits, a byte for each element.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from insitu import _core
from insitu._arrays import NARROW_TYPES, Array, as_array, ml_dtype
from insitu._errors import Error

Shape: TypeAlias = tuple[int | str | None, ...]
# The ranks of the tensors of each such input, or None for an empty optional.
Feed: TypeAlias = tuple[tuple[str, tuple[int, ...] | None], ...]
Metadata: TypeAlias = tuple[str, str, str, str, int, dict[str, str], str]


class Declared(NamedTuple):
    """`kind` is "tensor", "sequence", "optional" or "optional sequence", or empty if not given."""

    name: str
    kind: str
    dtype: str | None
    shape: Shape | None


def _codes(name: str, value: Any, dtype: str) -> Array:
    array = as_array(name, value)
    if array.dtype.name != dtype:
        raise Error(
            f"input {name!r} is {array.dtype.name}, but the model takes {dtype}",
            code="invalid_argument",
        )
    return array.view("uint8")


class Interface(NamedTuple):
    """Empty for Relax. Pickled models hold one, so fields keep their places, even an unused one."""

    inputs: Sequence[Declared] = ()
    overridable: Sequence[Declared] = ()
    outputs: Sequence[Declared] = ()
    external_files: Sequence[str] = ()
    metadata: Metadata = ("", "", "", "", 0, {}, "")

    @staticmethod
    def of(source: _core.Source) -> Interface:
        *groups, metadata = source.interface()
        inputs, overridable, outputs = ([Declared(*row) for row in rows] for rows in groups)
        # In an artifact every initializer is a constant for good.
        if source.format == "artifact":
            overridable = []
        return Interface(inputs, overridable, outputs, metadata=metadata)

    def flatten(self, inputs: Mapping[str, Any]) -> tuple[Feed, dict[str, Any]]:
        """Which code a call needs, and its tensors."""
        tensors = dict(inputs)
        for name, _, dtype, _ in (*self.inputs, *self.overridable):
            if dtype in NARROW_TYPES and name in tensors:
                tensors[name] = _codes(name, tensors[name], dtype)
        feed: dict[str, tuple[int, ...] | None] = {}
        overridden = [value for value in self.overridable if value.name in inputs]
        for name, kind, _, _ in overridden + [v for v in self.inputs if v.kind != "tensor"]:
            value = tensors.pop(name, None)
            if value is None and kind.startswith("optional"):
                feed[name] = None
                continue
            if not kind.endswith("sequence"):
                parts = {name: value}
            elif isinstance(value, list | tuple):
                parts = {f"{name}[{i}]": part for i, part in enumerate(value)}
            else:
                given = type(value).__name__ if name in inputs else "missing"
                raise Error(
                    f"input {name!r} is {given}, but the model takes a list of arrays",
                    code="invalid_argument" if name in inputs else "missing_input",
                )
            arrays = {key: as_array(key, part) for key, part in parts.items()}
            feed[name] = tuple(array.ndim for array in arrays.values())
            tensors |= arrays
        return tuple(feed.items()), tensors

    def gather(self, tensors: dict[str, Array]) -> dict[str, Any]:
        """The model's outputs, from those of its code."""
        results: dict[str, Any] = {}
        for name, kind, dtype, _ in self.outputs:
            keys = (f"{name}[{i}]" for i in itertools.count())
            if name in tensors:
                tensor = tensors[name]
                results[name] = tensor.view(ml_dtype(dtype)) if dtype in NARROW_TYPES else tensor
            elif parts := [tensors[key] for key in itertools.takewhile(tensors.__contains__, keys)]:
                results[name] = parts
            elif kind not in ("tensor", ""):  # An absent tensor is carried.
                results[name] = [] if kind == "sequence" else None
        return results if self.outputs else tensors
