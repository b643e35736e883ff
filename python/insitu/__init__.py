"""A tensor compiler for CPUs, with views, in-place writes and one planned arena.

model = insitu.compile("model.onnx")
outputs = model.run({"x": x})
"""

import importlib
from typing import TYPE_CHECKING, Any

from insitu import _core, _ort
from insitu._compile import compile, explain, interpret, load
from insitu._errors import Error, InternalError, UnsafeError
from insitu._explanation import Explanation
from insitu._model import Model, Port, State, set_seed
from insitu._ort import *  # noqa: F403
from insitu._stand_in import install_as_onnxruntime
from insitu._trace import Tensor, shares_storage

if TYPE_CHECKING:
    from insitu import capi
    from insitu._generation import Generator

__version__: str = _core.version

__all__ = [
    "Error",
    "Explanation",
    "Generator",
    "InternalError",
    "Model",
    "Port",
    "State",
    "Tensor",
    "UnsafeError",
    "capi",
    "compile",
    "explain",
    "install_as_onnxruntime",
    "interpret",
    "load",
    "set_seed",
    "shares_storage",
]
__all__ += _ort.__all__


def __getattr__(name: str) -> Any:
    # Three of these import onnx, torch and tvm, which need not be installed. Importing the others
    # would delay the first result of a program that does not use them.
    if name in ("backend", "capi", "torch", "tvm"):
        return importlib.import_module(f"insitu.{name}")
    if name == "Generator":
        return importlib.import_module("insitu._generation").Generator
    raise AttributeError(f"module 'insitu' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
