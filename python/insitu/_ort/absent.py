"""What ONNX Runtime has and insitu does not. Each name can be imported, and using it says why."""

from collections.abc import Callable
from typing import Any, NoReturn

from insitu._ort.errors import Unsupported

_ADAPTERS = "merge the adapter into the model, or give its weights as inputs"
_ARTIFACTS = "insitu.compile(model).save(path) writes a compiled model"
_DEVICES = "it runs on the CPU alone"
_SPARSE = "make the tensor dense"


def refusing(name: str, remedy: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise Unsupported(f"insitu does not support ONNX Runtime's {name}; {remedy}")

    return refuse


class _Absent(type):
    """A class that refuses to be made, and whose methods refuse to be called."""

    _remedy: str

    def __call__(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        refusing(cls.__name__, cls._remedy)()

    def __getattr__(cls, name: str) -> Callable[..., NoReturn]:
        if name.startswith("_"):
            raise AttributeError(name)
        return refusing(cls.__name__, cls._remedy)


def _absent(name: str, remedy: str) -> _Absent:
    return _Absent(name, (), {"_remedy": remedy})


AdapterFormat = _absent("AdapterFormat", _ADAPTERS)
LoraAdapter = _absent("LoraAdapter", _ADAPTERS)
ModelCompiler = _absent("ModelCompiler", _ARTIFACTS)
OrtCompileApiFlags = _absent("OrtCompileApiFlags", _ARTIFACTS)
OrtExternalInitializerInfo = _absent("OrtExternalInitializerInfo", _ARTIFACTS)
OrtSparseFormat = _absent("OrtSparseFormat", _SPARSE)
OrtSyncStream = _absent("OrtSyncStream", _DEVICES)
SparseTensor = _absent("SparseTensor", _SPARSE)
register_execution_provider_library = refusing("libraries of providers", _DEVICES)
unregister_execution_provider_library = register_execution_provider_library
refuse_adapters = refusing("adapters", _ADAPTERS)
refuse_sparse = refusing("sparse tensors", _SPARSE)
