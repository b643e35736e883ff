"""ONNX Runtime's exception types. Each is an `insitu.Error` too."""

from insitu._errors import Error


class Fail(Error):
    """A model that cannot be compiled, or a call that failed or was told to terminate."""


class InvalidArgument(Error):
    """An input or an output of the wrong name, type or shape, or an index out of range."""

    code = "invalid_argument"


class NoSuchFile(Error):
    """The model's file does not exist."""


class InvalidProtobuf(Error):
    """The file is no ONNX model, or is damaged."""


class InvalidGraph(Error):
    """See Unsupported."""


class NotImplemented(Error):
    """See Unsupported."""


class Unsupported(NotImplemented, InvalidGraph, Fail):
    """For what it lacks, ONNX Runtime raises any of the three, so callers catch any."""

    code = "unsupported"


class MissingInput(InvalidArgument, ValueError):
    """ONNX Runtime raises a ValueError here."""


class Misuse(Error, RuntimeError):
    """For options, values and I/O binding, ONNX Runtime raises a RuntimeError."""

    code = "invalid_argument"


class ModelLoadCanceled(Error):
    """The session's options have their flag for cancelling set."""


_BY_CODE: dict[str, type[Error]] = {
    "invalid_argument": InvalidArgument,
    "missing_input": MissingInput,
    "no_such_file": NoSuchFile,
    "invalid_file": InvalidProtobuf,
    "unsupported": Unsupported,
}


def _translated(error: Error, code: str | None = None) -> Error:
    """The same error, of the type that ONNX Runtime has for its code."""
    if type(error) is not Error:
        return error
    code = code or error.code
    return _BY_CODE.get(code, Fail)(str(error), code=code)


# Callers name these in `except` clauses, but insitu has no cause to raise them.
class DeviceReset(Error): ...


class EngineError(Error): ...


class EPFail(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...


class RuntimeException(Error): ...
