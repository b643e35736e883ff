"""insitu for users of Apache TVM. See docs/tvm.md.

mod = tvm.transform.Sequential([insitu.tvm.SafeInplace()])(mod)
"""

import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import tvm
from tvm import relax
from tvm.script import ir as ir_script
from tvm.script import relax as relax_script
from tvm.script import tirx as loop_script

from insitu import _core
from insitu._arrays import Array
from insitu._errors import UnsafeError
from insitu._options import Options
from insitu._source import open_source

__all__ = ["FusionWarning", "SafeInplace", "check", "from_text", "rewrite", "script", "to_text"]

_TABLE = "ir.GenericConst"
_STAND_IN = "insitu_constant_"
# These decide what a function means. Any other attribute may hold what text cannot spell.
_PRINTED_ATTRIBUTES = {"global_symbol", "relax.force_pure", "Primitive", "Composite", "Codegen"}


def _with_stand_ins(function: Any, constants: list[Any]) -> Any:
    """Puts a numbered variable in place of each constant, since TVM prints no constant's values."""

    @relax.expr_functor.mutator
    class Replacer(relax.PyExprMutator):
        def visit_generic_const_(self, constant: Any) -> Any:
            if not isinstance(constant.value, tvm.runtime.Tensor):
                return constant
            constants.append(constant)
            return relax.Var(f"{_STAND_IN}{len(constants) - 1}", constant.ty)

    return Replacer().visit_expr(function)


def _text_and_constants(mod: Any) -> tuple[str, list[Any]]:
    constants: list[Any] = []
    functions = {}
    for name, function in mod.functions_items():
        functions[name] = function
        if isinstance(function, relax.Function):
            for key in set(map(str, function.attrs.keys())) - _PRINTED_ATTRIBUTES:
                functions[name] = functions[name].without_attr(key)
            functions[name] = _with_stand_ins(functions[name], constants)
    text = tvm.IRModule(functions, global_infos=mod.global_infos).script()
    text = re.sub(rf"^ *{_STAND_IN}\d+: .*\n", "", text, flags=re.MULTILINE)
    return re.sub(rf"\b{_STAND_IN}(\d+)\b", rf'metadata["{_TABLE}"][\1]', text), constants


def to_text(mod: Any) -> tuple[str, list[Array]]:
    """An IRModule's text, and the values of the constants that it calls `metadata[...][i]`."""
    text, constants = _text_and_constants(mod)
    return text, [constant.value.numpy() for constant in constants]


def script(mod: Any) -> str:
    """Like `mod.script()`, but with each constant written out, for the `insitu` command."""
    text, constants = to_text(mod)

    def written_out(entry: re.Match[str]) -> str:
        array = constants[int(entry[1])]
        values = re.sub(r"-?inf|nan", r'float("\g<0>")', repr(array.tolist()))
        return f'R.const({values}, "{array.dtype.name}")'

    return re.sub(rf'metadata\["{_TABLE}"\]\[(\d+)\]', written_out, text)


def from_text(text: str, constants: Sequence[Any] = ()) -> Any:
    """Has TVM parse text that insitu printed. Unlike insitu, TVM executes what it parses."""
    names = {"tvm": tvm, "I": ir_script, "R": relax_script, "T": loop_script, "TypeVar": TypeVar}
    return tvm.script.from_source(text, {**names, "metadata": {_TABLE: list(constants)}})


class FusionWarning(UserWarning):
    """An in-place call is safe only as long as TVM fuses, merges and folds nothing."""


def check(
    source: Any, *, donate: Iterable[str] = (), entry: str = "main", strict: bool = True
) -> int:
    """Proves a program's in-place calls safe and counts them, or raises `insitu.UnsafeError`.

    Args:
        strict: Refuse a call that is safe only as long as nothing is fused or merged. For a module
            that will not be fused, turn this off, and each such call gives a `FusionWarning`.
    """
    count, caveats = _core.check_requests(open_source(source), Options(donate=donate, entry=entry))
    for caveat in caveats:
        if strict:
            raise UnsafeError(caveat)
        warnings.warn(caveat, FusionWarning, stacklevel=2)
    return count


def rewrite(
    mod: Any, passes: Iterable[str], *, donate: Iterable[str] = (), entry: str = "main"
) -> Any:
    """A new IRModule, after the passes "legalize" and "inplace" in the order given."""
    text, constants = _text_and_constants(mod)
    arrays = [constant.value.numpy() for constant in constants]
    source = _core.Source.from_bytes(text.encode(), "module.relax", arrays)
    options = Options(donate=donate, entry=entry, passes=passes)
    result = from_text(_core.rewrite_relax(source, options), constants)
    for name, function in mod.functions_items():
        if isinstance(function, relax.Function):
            result[name.name_hint] = result[name.name_hint].with_attr(dict(function.attrs))
    return result.with_attrs(mod.attrs) if mod.attrs else result


def SafeInplace(*, donate: Iterable[str] = (), entry: str = "main") -> Any:
    """A TVM pass that turns each call that may safely overwrite an argument into an in-place call.

    Args:
        donate: Inputs of the function `entry` that may be overwritten too.
    """
    donated = Options(donate=donate).donate or ()

    def transform(mod: Any, _context: Any) -> Any:
        return rewrite(mod, ["inplace"], donate=donated, entry=entry)

    return tvm.transform.module_pass(transform, opt_level=0, name="SafeInplace")
