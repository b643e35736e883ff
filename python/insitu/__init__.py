"""A tensor compiler for CPUs, with views, in-place writes and one planned arena.

model = insitu.compile("model.onnx")
outputs = model.run({"x": x})
"""

import importlib
from types import ModuleType

from insitu import _core
from insitu._compile import compile, explain, interpret, load
from insitu._errors import Error, InternalError, UnsafeError
from insitu._explanation import Explanation
from insitu._model import Model, Port, State, set_seed
from insitu._session import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    ModelMetadata,
    NodeArg,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from insitu._trace import Tensor, shares_storage

__version__: str = _core.version

__all__ = [
    "Error",
    "ExecutionMode",
    "Explanation",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InternalError",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "Port",
    "RunOptions",
    "SessionOptions",
    "State",
    "Tensor",
    "UnsafeError",
    "compile",
    "explain",
    "get_available_providers",
    "get_device",
    "interpret",
    "load",
    "set_default_logger_severity",
    "set_seed",
    "shares_storage",
]


def __getattr__(name: str) -> ModuleType:
    # These two import onnx and tvm, which need not be installed.
    if name in ("backend", "tvm"):
        return importlib.import_module(f"insitu.{name}")
    raise AttributeError(f"module 'insitu' has no attribute {name!r}")
