"""Operators that write to an argument: their pure forms, and the writes that eager mode forbids."""

import functools
from typing import Any

import torch

from insitu.torch._sizes import Size, is_empty
from insitu.torch._storage import Layout


@functools.cache
def pure_form(function: Any) -> Any:
    """The operator that gives what this one writes to `self` or to `out`, if there is one."""

    def parameters(overload: Any) -> list[str]:
        return [str(each.type) for each in overload._schema.arguments if not each.is_out]

    name = function._opname
    if not any(each.is_out for each in function._schema.arguments):
        name = name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, function.namespace), name, None)
    for overload in (getattr(packet, each) for each in packet.overloads()) if packet else ():
        if not overload._schema.is_mutable and parameters(overload) == parameters(function):
            return overload
    return None


def _overlap_partly(target: Any, operand: Any) -> bool:
    """As far as eager mode can tell, of two tensors in one storage."""
    layouts = Layout.of(target), Layout.of(operand)
    if any(is_empty(each.shape) or not each.is_dense() for each in layouts):
        return False

    def bounds(layout: Layout) -> tuple[Size, Size]:
        width = layout.dtype.itemsize
        return layout.offset * width, (layout.offset + layout.span()) * width

    (begin, end), (other_begin, other_end) = map(bounds, layouts)
    if begin == other_begin and end == other_end:
        return bool(target.stride() != operand.stride())
    return bool(begin < other_end and other_begin < end)


def find_objection(function: Any, target: Any, result: Any, operands: list[Any]) -> str | None:
    """Why eager mode might raise an error for writing this result, so that it is left to decide."""
    storage = target.untyped_storage()._cdata
    aliases = [x for x in operands if x.untyped_storage()._cdata == storage]
    if torch.Tag.pointwise in function.tags or function is torch.ops.aten.copy_.default:
        overlaps = any(x is not target and _overlap_partly(target, x) for x in aliases)
        return "on tensors that partly overlap" if overlaps else None
    if not any(each.is_out for each in function._schema.arguments):
        return None
    if target.dtype != result.dtype:
        return "into a tensor of another type"
    return "into the storage of an operand" if aliases else None
