"""The sizes that an exported program is read for, and that each of its calls is tested against.

PyTorch traces a size as if it were 2 or more, and leaves no guard where that settled a question.
So the program is read again on new symbols that start from 0. A question that a small size would
answer otherwise then leaves a guard, and the guards become the requirements of a call.
"""

import contextlib
import enum
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.export.graph_signature import InputKind
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from insitu.torch._graph import example_of
from insitu.torch._sizes import hint, plain
from insitu.torch._symbols import Symbols
from insitu.torch._tape import SYMBOLIC
from insitu.torch._tracing import placeholders

TRACED_MINIMUM = 2
_USUAL = ValueRanges(TRACED_MINIMUM, int_oo)


class Heed(enum.Enum):
    """Which questions leave a guard, of those that have one answer for all sizes from 2.

    Most are asked only to choose strides or a shortcut, and the usual answer is right at any size.
    A guard for each would refuse every batch of 1. A `torch._check` is always heeded.
    """

    NONE = enum.auto()
    PLAIN = enum.auto()
    """All but those that PyTorch asks through `guard_or_false`, which marks a shortcut."""
    ALL = enum.auto()


class SmallSizesEnv(ShapeEnv):
    def __init__(self) -> None:
        # This keeps the conditions of `torch._check` apart from other questions.
        super().__init__(prefer_deferred_runtime_asserts_over_guards=True)
        self._heed = Heed.NONE

    @contextlib.contextmanager
    def heeding(self, heed: Heed) -> Iterator[None]:
        before, self._heed = self._heed, heed
        try:
            yield
        finally:
            self._heed = before

    def evaluate_sym_node(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        is_shortcut = kwargs.get("fallback_value") is not None
        is_heeded = self._heed is Heed.ALL or (self._heed is Heed.PLAIN and not is_shortcut)
        if not is_heeded and node.hint is not None and self._is_settled_from_two(node.expr):
            return sympy.sympify(node.hint)
        return super().evaluate_sym_node(node, *args, **kwargs)

    def _is_settled_from_two(self, question: Any) -> bool:
        ranges = {symbol: self.var_to_range[symbol] for symbol in question.free_symbols}
        usual = tuple(
            (symbol, own & _USUAL if own.lower >= 0 and own.upper >= TRACED_MINIMUM else own)
            for symbol, own in ranges.items()
        )
        return self._maybe_evaluate_static(question, var_to_range=usual) is not None

    def conditions(self) -> list[Any]:
        """Those on the sizes of the inputs. The graph itself asserts those on sizes from data."""
        checks = self.deferred_runtime_asserts.get(None, [])
        return [each.expr for each in (*self.guards, *checks)]


def _name_of(symbol: Any, env: Any) -> str | None:
    """That of its `torch.export.Dim`, if it has one."""
    for source in env.var_to_sources.get(symbol, ()):
        name: str = env.source_name_to_debug_name.get(source.name, "")
        if name.isidentifier() and not name.startswith("L_"):
            return name
    return None


class Ranges:
    def __init__(self, program: Any, least: int) -> None:
        """A size may be as small as `least`, unless the program states a higher minimum."""
        examples = [example_of(node) for node in placeholders(program.graph_module)]
        sizes = [size for x in examples for size in (x.shape if torch.is_tensor(x) else [x])]
        self._program = program
        self._least = least
        self._traced = next((n.node.shape_env for n in sizes if isinstance(n, SYMBOLIC)), None)
        self._symbols: dict[Any, Any] = {}
        """The new symbol for each traced one."""
        self._conditions: list[Any] = []
        self.env = SmallSizesEnv()
        self.names: dict[Any, str] = {}
        """Of the new symbols that are named `Dim`s."""

    @property
    def is_static(self) -> bool:
        return self._traced is None

    def renewed(self, size: Any) -> Any:
        """A traced size or stride, in terms of the new symbols."""
        if not isinstance(size := plain(size), torch.SymInt):
            return size
        for symbol in sorted(size.node.expr.free_symbols - self._symbols.keys(), key=str):
            self._add_symbol(symbol, size.node.shape_env)
        expression = size.node.expr.xreplace(self._symbols)
        return plain(self.env.create_symintnode(expression, hint=hint(size)))

    def _add_symbol(self, traced: Any, env: Any) -> None:
        bounds = self._program.range_constraints.get(traced, env.var_to_range[traced])
        name, lower = _name_of(traced, env), bounds.lower
        # A size that has no `Dim` of its own is listed from 2, though nobody asked for that.
        if lower == TRACED_MINIMUM and name is None:
            lower = sympy.Integer(0)
        example = int(env.backed_var_to_val[traced])
        if lower.is_Integer and lower >= 0:
            lower = sympy.Integer(max(lower, min(self._least, example)))
        source = ConstantSource(str(traced))
        symbol = self.env.create_unspecified_symbol(example, source, DimDynamic.DYNAMIC)
        self.env.constrain_symbol_range(symbol, lower, bounds.upper)
        self._symbols[traced] = symbol
        if name is not None:
            self.names[symbol] = name
        self._conditions += [sympy.Ge(symbol, lower)] if lower.is_Integer else []
        self._conditions += [sympy.Le(symbol, bounds.upper)] if bounds.upper.is_Integer else []

    def ask_saved_guards(self, arguments: Sequence[Any]) -> None:
        """A program that was loaded from a file has its guards only as code, which this runs."""
        program = self._program
        if self._traced is None or self._traced.guards or not program._guards_code:
            return
        specs = zip(program.graph_signature.input_specs, arguments, strict=True)
        if guards := getattr(program.module(), "_guards_fn", None):
            with self.env.heeding(Heed.ALL):
                guards(*(x for spec, x in specs if spec.kind == InputKind.USER_INPUT))

    def require(self, symbols: Symbols) -> None:
        """Makes each call test the ranges, the guards of the trace, and those of this reading."""
        traced = self._traced.guards if self._traced else []
        conditions = [
            *self._conditions,
            *(self._traced.replace(g.expr).xreplace(self._symbols) for g in traced),  # type: ignore[union-attr]
            *self.env.conditions(),
        ]
        names = {symbol: sympy.Symbol(name) for symbol, name in symbols.names.items()}
        for condition in dict.fromkeys(map(self.env.replace, conditions)):
            if symbols.knows(condition):
                symbols.require(
                    condition,
                    f"the program was exported for {condition.xreplace(names)}; "
                    "for other sizes, export it again with an example that has them",
                )
