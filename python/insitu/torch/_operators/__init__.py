"""ATen's operators, a family a file. Importing a family adds it to the table."""

from insitu.torch._operators import (  # noqa: F401
    attention,
    creation,
    indexing,
    losses,
    movement,
    network,
    pointwise,
    pooling,
    preconditions,
    reduction,
    resampling,
    special,
)
from insitu.torch._operators.table import (
    Result,
    find_decomposition,
    find_operator,
    find_precondition,
)

__all__ = ["Result", "find_decomposition", "find_operator", "find_precondition"]
