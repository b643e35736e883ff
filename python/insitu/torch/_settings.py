"""The `options` of `torch.compile`."""

import inspect
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

import insitu
from insitu import _core
from insitu.torch._errors import EagerWarning, UnsupportedError

_OWN = ("strict", "freeze")
# PyTorch decides these.
_NOT_FOR_GRAPHS = (
    "source", "dims", "max_dims", "typical_dims", "variants", "known_inputs", "entry",
    "donate", "carry", "state_dtype", "last_position", "max_error", "samples",
)  # fmt: skip


def flushes_subnormals() -> bool:
    """Whether `torch.set_flush_denormal` is on. Dynamo has no guard for it, so each call asks."""
    return sys.float_info.min / 2 == 0


class Settings:
    def __init__(self, options: Mapping[str, Any]) -> None:
        passed_on = inspect.signature(insitu.compile).parameters
        known = [*_OWN, *(name for name in passed_on if name not in _NOT_FOR_GRAPHS)]
        if unknown := [name for name in options if name not in known]:
            raise insitu.Error(f"insitu has no option {unknown[0]!r}; it has {', '.join(known)}")
        self.strict = bool(options.get("strict", False))
        freeze = options.get("freeze")
        self.freeze = None if freeze is None else bool(freeze)
        """None packs the weights that can be watched, and True all of them, with no watch."""
        # Dynamo compiles again when the count of threads changes.
        self._options: dict[str, Any] = {"threads": torch.get_num_threads()}
        self._options |= {name: value for name, value in options.items() if name not in _OWN}
        # A bad value must not pass for something that cannot be compiled.
        without_cache = {name: value for name, value in self._options.items() if name != "cache"}
        insitu.explain(_core.tape_source(b"", "options", []), **without_cache)

    def compile(self, source: _core.Source) -> insitu.Model:
        options = {"flush_subnormals": flushes_subnormals(), **self._options}
        return insitu.compile(source, **options)

    def note_unpacked(self, names: Sequence[str]) -> None:
        """Only packed weights are rounded, so a user who asked for that is told of the others."""
        rounds = (
            self._options.get("weights") or self._options.get("precision", "float32") != "float32"
        )
        if names and rounds:
            warnings.warn(
                f"insitu reads {len(names)} weights, such as {names[0]}, at each call and does not "
                "round them, since their memory is shared. If they never change, pass the option "
                "'freeze': True",
                stacklevel=2,
            )

    def refuse(self, reason: object) -> None:
        """Raises in strict mode, and otherwise warns."""
        if self.strict:
            raise UnsupportedError(
                f"insitu cannot compile {reason}. Without the option 'strict', "
                "that runs in eager PyTorch"
            )
        warnings.warn(f"insitu leaves to eager PyTorch: {reason}", EagerWarning, stacklevel=2)
