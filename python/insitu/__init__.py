"""A tensor compiler for CPUs, with views, in-place writes and one planned arena.

model = insitu.compile("model.onnx")
outputs = model.run({"x": x})
"""

import importlib
from types import ModuleType

from insitu import _core, _ort, capi
from insitu._comparison import Comparison
from insitu._compile import compare, compile, explain, interpret, load
from insitu._errors import Error, InternalError, UnsafeError
from insitu._explanation import Explanation
from insitu._generation import Generator
from insitu._model import Model, Port, State, set_seed
from insitu._ort import *  # noqa: F403
from insitu._stand_in import install_as_onnxruntime
from insitu._trace import Tensor, shares_storage

__version__: str = _core.version

__all__ = [
    "Comparison",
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
    "compare",
    "compile",
    "explain",
    "install_as_onnxruntime",
    "interpret",
    "load",
    "set_seed",
    "shares_storage",
]
__all__ += _ort.__all__


def __getattr__(name: str) -> ModuleType:
    # These import onnx, torch and tvm, which need not be installed.
    if name in ("backend", "torch", "tvm"):
        return importlib.import_module(f"insitu.{name}")
    raise AttributeError(f"module 'insitu' has no attribute {name!r}")
