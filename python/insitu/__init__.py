"""A tensor compiler for CPUs, with views, in-place writes and one planned arena.

model = insitu.compile("model.onnx")
outputs = model.run({"x": x})
"""

import importlib
from types import ModuleType

import os, sys  # Until code generation lands.
_flags = sys.getdlopenflags(); sys.setdlopenflags(os.RTLD_LAZY)
from insitu import _core
sys.setdlopenflags(_flags)
from insitu._compile import compile, explain, interpret, load
from insitu._errors import Error, InternalError, UnsafeError
from insitu._explanation import Explanation
from insitu._model import Model, Port, State
from insitu._trace import Tensor, shares_storage

__version__: str = _core.version

__all__ = [
    "Error",
    "Explanation",
    "InternalError",
    "Model",
    "Port",
    "State",
    "Tensor",
    "UnsafeError",
    "compile",
    "explain",
    "interpret",
    "load",
    "shares_storage",
]


def __getattr__(name: str) -> ModuleType:
    # These two import onnx and tvm, which need not be installed.
    if name in ("backend", "tvm"):
        return importlib.import_module(f"insitu.{name}")
    raise AttributeError(f"module 'insitu' has no attribute {name!r}")
