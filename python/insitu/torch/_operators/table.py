"""The table of operators, and what each is told about its result.

An operator takes a `Result` and then its arguments in the order of its schema, with each tensor as
a `Value`. It gives a value for each result, or a function that makes one if it is ever read. A
decomposition takes the tensors themselves, and calls other operators. Either may give
NotImplemented, to leave a case to PyTorch's decomposition. A precondition takes the tensors too,
and is tested before either.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from insitu.torch._sizes import extent
from insitu.torch._symbols import Symbols
from insitu.torch._tape import Body, DType, Scalar, Value, working_type

Function = TypeVar("Function", bound=Callable[..., Any])

_OPERATORS: dict[str, Callable[..., Any]] = {}
_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}
_PRECONDITIONS: dict[str, Callable[..., Any]] = {}


def _adder(table: dict[str, Callable[..., Any]], names: str) -> Callable[[Function], Function]:
    def add(function: Function) -> Function:
        table.update(dict.fromkeys(names.split(), function))
        return function

    return add


def reads(names: str) -> Callable[[Function], Function]:
    """Each name is as "add", for every overload, "sum.default" or "prims.sum"."""
    return _adder(_OPERATORS, names)


def decomposes(names: str) -> Callable[[Function], Function]:
    return _adder(_DECOMPOSITIONS, names)


def precedes(names: str) -> Callable[[Function], Function]:
    return _adder(_PRECONDITIONS, names)


def _find(table: dict[str, Callable[..., Any]], overload: Any) -> Callable[..., Any] | None:
    name = str(overload).removeprefix("aten.")
    if overload._schema.is_mutable:
        return table.get(name)
    return table.get(name) or table.get(name.rpartition(".")[0])


find_operator = functools.cache(functools.partial(_find, _OPERATORS))
find_decomposition = functools.cache(functools.partial(_find, _DECOMPOSITIONS))
find_precondition = functools.cache(functools.partial(_find, _PRECONDITIONS))


class Result:
    """What PyTorch has worked out about an operator's result."""

    def __init__(self, symbols: Symbols, fake: Any, arguments: list[Any]) -> None:
        self.symbols = symbols
        self.tape = symbols.tape
        self.fake = fake
        self._arguments = arguments

    def __getitem__(self, position: int) -> Result:
        return Result(self.symbols, self.fake[position], self._arguments)

    @property
    def dtype(self) -> DType:
        return self.fake.dtype

    @property
    def shape(self) -> list[Any]:
        return [*map(extent, self.fake.shape)]

    def promoted_type(self, count: int) -> DType:
        """Of the first so many arguments."""
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        return elementwise_dtypes(*self._arguments[:count], type_promotion_kind=kind)[1]

    def compute(self, body: Body) -> Value:
        return self.tape.compute(self.shape, lambda i: body(i).to(self.dtype))

    def operator(self, name: str, *arguments: Any) -> Value:
        return self.tape.operator(self.dtype, self.shape, name, *arguments)

    def element(self, operand: Any, indices: list[Any], dtype: DType) -> Scalar:
        """Of a tensor that broadcasts, or of a number."""
        if isinstance(operand, Value):
            return operand.broadcast_at(indices).to(dtype)
        return self.tape.scalar(operand, dtype)

    def map(self, formula: Callable[..., Scalar], *operands: Any, dtype: DType = None) -> Value:
        """The operands broadcast, and by default take the result's type, or float32 for a half."""
        dtype = dtype or working_type(self.dtype)
        return self.compute(lambda i: formula(*(self.element(x, i, dtype) for x in operands)))

    def map_rounded(self, formula: Callable[..., Scalar], *operands: Any) -> Value:
        """As `map`, but a half's operands are rounded to it first, as eager mode promotes them."""
        return self.map(lambda *xs: formula(*map(Scalar.widen, xs)), *operands, dtype=self.dtype)
