"""The options of a compile."""

import dataclasses
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from insitu._arrays import as_array
from insitu._errors import Error


def whole_number(what: str, value: Any, bits: int = 63) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = -1
    if not 0 <= number < 2**bits:
        raise Error(f"{what} must be a whole number of zero or more, not {value!r}")
    return number


def sizes(given: Mapping[str, int] | None) -> dict[str, int]:
    return {name: whole_number(f"size {name!r}", n) for name, n in (given or {}).items()}


def _names(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _cpus(given: str | Iterable[str]) -> str | list[str]:
    if isinstance(given, str):
        return given
    names = list(given) if isinstance(given, Iterable) else []
    if not names or not all(isinstance(name, str) and name for name in names):
        raise Error(f"cpu is a name or a list of names, not {given!r}")
    return names


@dataclasses.dataclass
class Options:
    """See `insitu.compile`. The extension module reads these fields, so they are made plain."""

    dims: Mapping[str, int] | None = None
    max_dims: Mapping[str, int] | None = None
    donate: str | Iterable[str] | None = None
    carry: Mapping[str, str] | str | None = None
    threads: int | None = None
    opt_level: int = 2
    reuse: bool = True
    sanitize: bool = False
    winograd: bool = True
    poison: bool = False
    entry: str = "main"
    cpu: str | Iterable[str] | None = None
    passes: str | Iterable[str] | None = None
    flush_subnormals: bool = False
    precision: str = "float32"
    weights: str | None = ""
    state_dtype: str | None = None
    last_position: str | Iterable[str] | None = None
    known_inputs: Any = None
    typical_dims: Mapping[str, int] | None = None
    variants: Iterable[Mapping[str, int]] | None = None
    max_memory: int | None = None
    ragged: bool = False
    formats: bytes = b""
    """What a search within `max_error` chose, so that later variants need no samples."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from an earlier release lacks the later fields."""
        self.__dict__.update(vars(Options()) | state)

    def __post_init__(self) -> None:
        self.dims = sizes(self.dims)
        self.max_dims = sizes(self.max_dims)
        self.donate = _names(self.donate or ())
        if not isinstance(self.carry, str):
            self.carry = dict(self.carry or {})
        elif self.carry != "auto":
            raise Error(f"carry is 'auto' or a mapping from inputs to outputs, not {self.carry!r}")
        self.state_dtype = str(self.state_dtype or "")
        self.last_position = _names(self.last_position or ())
        if not isinstance(self.known_inputs, list):
            arrays = {name: as_array(name, x) for name, x in (self.known_inputs or {}).items()}
            self.known_inputs = [(name, x.tolist(), x.dtype.name) for name, x in arrays.items()]
        self.typical_dims = sizes(self.typical_dims)
        self.variants = [sizes(dims) for dims in self.variants or ()]
        self.threads = whole_number("threads", self.threads or 0)
        self.opt_level = min(whole_number("opt_level", self.opt_level), 2)
        if self.max_memory is not None:
            self.max_memory = whole_number("max_memory", self.max_memory)
        self.cpu = _cpus(self.cpu or "")
        self.precision = str(self.precision)
        self.weights = str(self.weights or "")
        self.passes = None if self.passes is None else _names(self.passes)
        for flag in ("reuse", "sanitize", "winograd", "poison", "flush_subnormals", "ragged"):
            setattr(self, flag, bool(getattr(self, flag)))
