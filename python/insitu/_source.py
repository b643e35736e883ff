"""Turns whatever a user gives as a model into what the extension module reads."""

import copyreg
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from insitu import _core
from insitu._arrays import Array
from insitu._errors import Error

Cache: TypeAlias = bool | str | os.PathLike[str] | None


class Extras(NamedTuple):
    """How a model is opened, and the parts of it that are not where it says."""

    mmap: bool = False
    data_folder: str = ""
    data_files: Sequence[tuple[str, bytes]] = ()
    initializers: Sequence[tuple[str, Array, bool]] = ()
    """Each with whether the model must have it."""


def cache_folder(cache: Cache) -> str:
    """The absolute path that `cache` and the environment choose just now, or "" for none."""
    return _core.cache_folder(cache if isinstance(cache, bool | None) else os.fsdecode(cache))


def _is_instance(value: object, module: str, name: str) -> bool:
    """Needs no import: a package that is not loaded has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def open_source(source: Any, extras: Extras | None = None) -> _core.Source:
    if isinstance(source, str) and ("\n" in source or "@R.function" in source):
        return _core.Source.from_bytes(source.encode(errors="surrogatepass"), "model.relax", [])
    if isinstance(source, str | os.PathLike):
        return _core.Source.open(os.fsdecode(source), extras)
    if isinstance(source, bytes | bytearray | memoryview):
        return _core.Source.from_bytes(bytes(source), "model", [], extras)
    if _is_instance(source, "onnx", "ModelProto"):
        return _core.Source.from_bytes(source.SerializeToString(), "model.onnx", [], extras)
    if _is_instance(source, "tvm", "IRModule"):
        from insitu.tvm import to_text

        text, constants = to_text(source)
        return _core.Source.from_bytes(text.encode(), "module.relax", list(constants))
    if _is_instance(source, "torch.export", "ExportedProgram"):
        from insitu.torch._exported import read_exported

        return read_exported(source)
    if isinstance(source, _core.Source):
        return source
    if _is_instance(source, "torch.nn", "Module"):
        raise Error("give insitu torch.export.export(module, example), not the module itself")
    raise Error(
        "a model is a path, Relax text, bytes, an onnx.ModelProto, a tvm.IRModule or a "
        f"torch.export.ExportedProgram, not {type(source).__name__}"
    )


def restore_source(*fields: Any) -> _core.Source:
    """Pickles name this function."""
    return _core.Source.restore(*fields)


copyreg.pickle(_core.Source, lambda source: (restore_source, source.fields(False)))
