"""PyTorch's symbolic numbers, which are SymPy expressions, as indices and scalars of a tape."""

import functools
import operator
from typing import Any

import sympy
import torch

from insitu.torch._errors import UnsupportedError
from insitu.torch._sizes import Size, hint
from insitu.torch._tape import Index, Scalar, Tape

_INDEX_OPERATORS = {
    "Add": "+", "Mul": "*", "Min": "min", "Max": "max",
    "FloorDiv": "//", "CleanDiv": "//", "Mod": "mod", "PythonMod": "mod",
}  # fmt: skip
_ROUNDINGS = {
    "FloorToInt": "floor", "CeilToInt": "ceil", "TruncToInt": "trunc", "RoundToInt": "round",
    "floor": "floor", "ceiling": "ceil", "TruncToFloat": "trunc",
}  # fmt: skip
_SCALAR_OPERATORS = {
    "Add": operator.add, "Mul": operator.mul, "Min": Scalar.min, "Max": Scalar.max,
    "And": operator.and_, "Or": operator.or_,
    "Equality": Scalar.equals, "Unequality": lambda a, b: ~a.equals(b),
    "LessThan": operator.le, "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge, "StrictGreaterThan": operator.gt,
    "FloatTrueDiv": operator.truediv, "IntTrueDiv": operator.truediv,
    "FloorDiv": lambda a, b: a.formula("floor_quotient", b),
    "Mod": lambda a, b: a.formula("floor_mod", b),
    "PythonMod": lambda a, b: a.formula("floor_mod", b),
    "Pow": lambda a, b: a.binary("pow", b), "FloatPow": lambda a, b: a.binary("pow", b),
    "PowByNatural": lambda a, b: a.binary("pow", b),
}  # fmt: skip


class Symbols:
    """A tape, and what stands on it for each symbol."""

    def __init__(self) -> None:
        self.tape = Tape(self._read)
        self.indices: dict[Any, Any] = {}
        self.names: dict[Any, str] = {}
        self.given: set[Any] = set()
        """The symbols that are sizes of the tape, and not expressions over those."""
        self._taken: set[str] = set()
        self.scalars: dict[Any, Scalar] = {}
        """The symbols that data gives. One becomes an index only if it is used as a size."""

    def new_size(self, name: str, example: Size) -> Index:
        """A size that an input's dimension binds. A name that is taken gets a suffix."""
        while name in self._taken:
            name += "'"
        self._taken.add(name)
        self.names.setdefault(example.node.expr, name)
        return self.tape.index("size", name, max(abs(hint(example)), 1))

    def bind(self, size: Size, name: str) -> None:
        """Makes a symbol stand for a new size."""
        self.indices[size.node.expr] = self.new_size(name, size)
        self.given.add(size.node.expr)

    def is_unbound(self, size: Size) -> bool:
        return isinstance(size, torch.SymInt) and not self.knows(size.node.expr)

    def knows(self, expression: Any) -> bool:
        return all(s in self.indices or s in self.scalars for s in expression.free_symbols)

    def solve(self, size: Size, index: Index) -> None:
        """Binds the symbol in `size`, if that is a * symbol + b and has the value `index`."""
        offset, term = size.node.expr.as_coeff_Add()
        factor, symbol = term.as_coeff_Mul()
        if symbol.is_Symbol and factor.is_Integer and factor > 0:
            self.indices[symbol] = (index - int(offset)) // int(factor)

    def require(self, condition: Any, message: str) -> None:
        """A call fails unless the SymPy condition holds."""
        if condition is sympy.true:
            return
        if all(symbol in self.indices for symbol in condition.free_symbols):
            self.tape.call("require_equal", self._indicator(condition), 1, message)
        else:
            self.tape.require(self._scalar(condition), message)

    def _read(self, number: Any, as_scalar: bool) -> Any:
        expression = number.node.expr
        return self._scalar(expression) if as_scalar else self._index(expression)

    def _is_index(self, expression: Any) -> bool:
        if expression.is_Integer or expression in self.indices:
            return True
        if expression.is_Pow:
            base, power = expression.args
            return bool(power.is_Integer and power > 0 and self._is_index(base))
        name = type(expression).__name__
        if _INDEX_OPERATORS.get(name) in ("//", "mod") and expression.args[1].is_negative:
            return False
        return name in _INDEX_OPERATORS and all(map(self._is_index, expression.args))

    def _index(self, expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression not in self.indices:
            name, parts = type(expression).__name__, expression.args
            if expression.is_Pow and self._is_index(expression):
                name, parts = "Mul", parts[:1] * int(parts[1])
            if name in _INDEX_OPERATORS and (expression.is_Pow or _has_whole_parts(expression)):
                combine = functools.partial(self.tape.index, _INDEX_OPERATORS[name])
                self.indices[expression] = functools.reduce(combine, map(self._index, parts))
            else:
                self.indices[expression] = self.tape.bind_size(self._scalar(expression))
        return self.indices[expression]

    def _indicator(self, condition: Any) -> Any:
        """An index that is 1 where the condition holds, and 0 elsewhere."""
        tape, name = self.tape, type(condition).__name__
        if name in ("And", "Or"):
            combine = functools.partial(tape.index, "min" if name == "And" else "max")
            return functools.reduce(combine, map(self._indicator, condition.args))
        if name == "Equality":
            return self._indicator(sympy.And(*_both_ways(sympy.Le, condition)))
        if name == "Unequality":
            return self._indicator(sympy.Or(*_both_ways(sympy.Lt, condition)))
        if not condition.is_Relational or not all(map(self._is_index, condition.args)):
            return tape.bind_size(self._scalar(condition))
        slack = self._index(condition.gts - condition.lts + int("Strict" not in name))
        return tape.index("min", tape.index("max", slack, 0), 1)

    def _scalar(self, expression: Any) -> Scalar:
        tape, name = self.tape, type(expression).__name__
        if expression in self.scalars:
            return self.scalars[expression]
        if expression in (sympy.true, sympy.false):
            return tape.scalar(bool(expression), torch.bool)
        if self._is_index(expression):
            return tape.scalar(self._index(expression))
        if expression.is_Number:
            return tape.scalar(float(expression), torch.float64)
        parts = [self._scalar(part) for part in expression.args if name != "Piecewise"]
        if name == "Piecewise":
            result = self._scalar(expression.args[-1][0])
            for value, condition in reversed(expression.args[:-1]):
                result = self._scalar(condition).select(self._scalar(value), result)
            return result
        if name in _SCALAR_OPERATORS:
            if name.endswith("TrueDiv") or name == "Pow" or any(p.is_float for p in parts):
                parts = [part.to(torch.float64) for part in parts]
            return functools.reduce(_SCALAR_OPERATORS[name], parts)
        if name in _ROUNDINGS:
            rounded = parts[0].to(torch.float64).unary(_ROUNDINGS[name])
            return rounded if name == "TruncToFloat" else rounded.to(torch.int64)
        if name.startswith("OpaqueUnaryFn_"):
            return parts[0].to(torch.float64).unary(name.removeprefix("OpaqueUnaryFn_"))
        if name in ("ToFloat", "Not", "Abs"):
            x = parts[0]
            return x.to(torch.float64) if name == "ToFloat" else x.unary(name.lower())
        raise UnsupportedError(f"the symbolic number {expression}")


def _has_whole_parts(expression: Any) -> bool:
    divides = _INDEX_OPERATORS[type(expression).__name__] in ("//", "mod")
    return all(part.is_integer for part in expression.args) and not (
        divides and expression.args[1].is_negative
    )


def _both_ways(relation: Any, condition: Any) -> tuple[Any, Any]:
    left, right = condition.args
    return relation(left, right, evaluate=False), relation(right, left, evaluate=False)
