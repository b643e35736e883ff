"""Questions about sizes, which are ints or PyTorch's symbolic ints.

A question that is settled by the sizes of the traced call leaves a guard in PyTorch's shape
environment. Dynamo tests those guards at each call, and an exported program requires them.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true
from torch.utils._sympy.functions import Max

Size: TypeAlias = Any
Shape: TypeAlias = Sequence[Size]

# What a size that depends on data is taken to be, for putting strides in order.
_UNKNOWN_SIZE = 131


def hint(size: Size) -> int:
    """Its value in the traced call."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    if size.node.hint is not None:
        return int(size.node.hint)
    expression = size.node.expr.xreplace(size.node.shape_env.backed_var_to_val)
    return int(expression.subs(dict.fromkeys(expression.free_symbols, _UNKNOWN_SIZE)))


def plain(size: Size) -> Size:
    """An int, if it has only one value."""
    if isinstance(size, torch.SymInt) and size.node.expr.is_number:
        return int(size.node.expr)
    return size


def _without_one(shape_env: Any) -> Any:
    def simpler(*parts: Any) -> Any:
        is_size = len(parts) == 2 and parts[0] == 1 and shape_env.bound_sympy(parts[1]).lower >= 0
        return parts[1] if is_size else Max(*parts)

    return simpler


def plain_stride(stride: Size) -> Size:
    """As `plain`. PyTorch puts max(1, n) for n in strides, which matters to no element."""
    if isinstance(stride, torch.SymInt) and stride.node.expr.has(Max):
        expression = stride.node.expr.replace(Max, _without_one(stride.node.shape_env))
        stride = stride.node.shape_env.create_symintnode(expression, hint=None)
    return plain(stride)


def extent(size: Size) -> Size:
    """As `plain`, but a 0 or a 1 is always an int, since those change what an operator does."""
    size = plain(size)
    if isinstance(size, torch.SymInt) and (value := hint(size)) in (0, 1):
        return value if guard_or_false(size == value) else size
    return size


def is_constant(size: Size, value: int) -> bool:
    return isinstance(size, int) and size == value


def is_from_data(size: Size) -> bool:
    return isinstance(size, torch.SymInt) and size.node.hint is None


def is_empty(shape: Shape) -> bool:
    return any(is_constant(size, 0) for size in shape)


def same(a: Size, b: Size) -> bool:
    """Whether they are evidently equal at every size. It leaves no guard."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    return a is b or (hint(a) == hint(b) and statically_known_true(a == b))


def all_same(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def at_most(a: Size, b: Size) -> bool:
    """Whether a <= b. A yes may leave a guard, and a no is always a safe answer."""
    return hint(a) <= hint(b) and guard_or_false(a <= b)


def exact_quotient(a: Size, b: Size) -> Size | None:
    """a / b, if that is evidently whole at every size."""
    if is_constant(b, 1):
        return a
    if hint(a) % hint(b) != 0:
        return None
    quotient = plain(a // b)
    return quotient if same(quotient * b, a) else None


def require(condition: Any, message: str) -> None:
    """Raises if it is false, and leaves a guard. Where data decides it, each call tests it."""
    if isinstance(condition, torch.SymBool) and condition.node.hint is None:
        torch.ops.aten._assert_scalar(condition, message)
    else:
        torch._check(condition, lambda: message)


def count_fixed_sizes(shape_env: Any) -> int:
    """How many sizes of the inputs a guard has replaced, by a constant or by other sizes."""
    known = shape_env.backed_var_to_val
    return sum(symbol in known and bool(symbol.is_integer) for symbol in shape_env.replacements)
