"""Turns whatever a user gives as a model into what the extension module reads."""

import os
import sys
from typing import Any

from insitu import _core
from insitu._errors import Error


def _is_instance(value: object, module: str, name: str) -> bool:
    """Needs no import: a package that is not loaded has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def open_source(source: Any) -> _core.Source:
    if isinstance(source, str) and ("\n" in source or "@R.function" in source):
        return _core.Source.from_bytes(source.encode(errors="surrogatepass"), "model.relax", [])
    if isinstance(source, str | os.PathLike):
        return _core.Source.open(os.fsdecode(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return _core.Source.from_bytes(bytes(source), "model", [])
    if _is_instance(source, "onnx", "ModelProto"):
        return _core.Source.from_bytes(source.SerializeToString(), "model.onnx", [])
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
