"""How a compile differs from the plain float32 one."""

import dataclasses
from typing import NamedTuple


class Growth(NamedTuple):
    """A value whose error is well above that of the values that it is computed from."""

    value: str
    nodes: list[str]
    """The model's nodes that lie between them."""
    error_before: float
    error: float


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `insitu.compare` gives. `str` gives the report of `insitu compare`."""

    outputs: dict[str, float]
    """The error of each output."""
    growth: list[Growth]
    """The first few places where the error grows, in the order of the model."""
    _report: str = dataclasses.field(repr=False)

    @property
    def error(self) -> float:
        """The largest among the outputs."""
        return max(self.outputs.values(), default=0.0)

    def __str__(self) -> str:
        return self._report
