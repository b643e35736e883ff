"""insitu as a back end of PyTorch, for inference. Importing this registers it.

fast = torch.compile(module, backend="insitu")
with torch.no_grad():
    y = fast(x)
"""

from collections.abc import Callable
from typing import Any

from insitu.torch import _version  # noqa: F401

# isort: split
import torch._dynamo

from insitu._explanation import Explanation
from insitu.torch._backend import backend
from insitu.torch._errors import CallError, EagerWarning, UnsupportedError
from insitu.torch._runner import called

__all__ = ["CallError", "EagerWarning", "UnsupportedError", "backend", "explain"]

# An installed insitu is listed already, by its entry point, and may be loading through it now.
if "insitu" not in torch._dynamo.list_backends():
    torch._dynamo.register_backend(backend, name="insitu")


def explain(compiled: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[Explanation]:
    """Calls what `torch.compile` gave, and explains each of insitu's graphs that ran, in order."""
    models: list[Any] = []
    token = called.set(models)
    try:
        compiled(*args, **kwargs)
    finally:
        called.reset(token)
    return [model.explain() for model in models]
