"""The `options` of `torch.compile`."""

import dataclasses
import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import torch

import insitu
from insitu import _core
from insitu._arrays import Array
from insitu.torch._errors import EagerWarning, UnsupportedError

_OWN = ("strict", "freeze", "interpret")
# PyTorch decides these.
_NOT_FOR_GRAPHS = (
    "source",
    "dims",
    "max_dims",
    "donate",
    "carry",
    "entry",
    "state_dtype",
    "last_position",
    "known_inputs",
    "typical_dims",
    "variants",
)


@dataclasses.dataclass
class _Interpreted:
    """Stands in for a Model."""

    source: _core.Source
    options: Mapping[str, Any]

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        outputs = insitu.interpret(self.source, inputs, **self.options)
        for name, array in inputs.items():
            if f"{name}'" in outputs:
                array[...] = outputs.pop(f"{name}'")
        return outputs

    def explain(self) -> insitu.Explanation:
        return insitu.explain(self.source, **self.options)


class Settings:
    def __init__(self, options: Mapping[str, Any]) -> None:
        passed_on = inspect.signature(insitu.compile).parameters
        known = [*_OWN, *(name for name in passed_on if name not in _NOT_FOR_GRAPHS)]
        if unknown := [name for name in options if name not in known]:
            raise insitu.Error(f"insitu has no option {unknown[0]!r}; it has {', '.join(known)}")
        self.strict = bool(options.get("strict", False))
        self.freeze = bool(options.get("freeze", True))
        self._interpret = bool(options.get("interpret", False))
        # Dynamo compiles again when the count of threads changes.
        self._options = {"threads": torch.get_num_threads()}
        self._options |= {name: value for name, value in options.items() if name not in _OWN}
        # A bad value must not pass for something that cannot be compiled.
        insitu.explain(_core.tape_source(b"", "options", []), **self._without_cache())

    def _without_cache(self) -> dict[str, Any]:
        return {name: value for name, value in self._options.items() if name != "cache"}

    def compile(self, source: _core.Source) -> Any:
        if self._interpret:
            return _Interpreted(source, self._without_cache())
        return insitu.compile(source, **self._options)

    def refuse(self, reason: object) -> None:
        """Raises in strict mode, and otherwise warns."""
        if self.strict:
            raise UnsupportedError(
                f"insitu cannot compile {reason}. Without the option 'strict', "
                "that runs in eager PyTorch"
            )
        warnings.warn(f"insitu leaves to eager PyTorch: {reason}", EagerWarning, stacklevel=2)
