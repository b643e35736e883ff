"""ONNX Runtime's exception types. Each is an `insitu.Error` too."""

from insitu._errors import Error


class Fail(Error):
    """A model that cannot be compiled, or a call that failed or was told to terminate."""


class InvalidArgument(Error):
    """An input or an output of the wrong name, type or shape, or an index out of range."""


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


class MissingInput(InvalidArgument, ValueError):
    """ONNX Runtime raises a ValueError here."""


class Misuse(Error, RuntimeError):
    """For options, values and I/O binding, ONNX Runtime raises a RuntimeError."""


# Callers name these in `except` clauses, but insitu has no cause to raise them.
class DeviceReset(Error): ...


class EngineError(Error): ...


class EPFail(Error): ...


class ModelLoadCanceled(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...


class RuntimeException(Error): ...
