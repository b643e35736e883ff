"""What the back end raises."""

from insitu._errors import Error


class UnsupportedError(Error):
    """The program holds something that insitu cannot compile. The message names it."""

    __module__ = "insitu.torch"


class CallError(Error, IndexError, RuntimeError):
    """A call failed, as on an index out of range. Eager mode raises either of the last two."""

    __module__ = "insitu.torch"


class EagerWarning(UserWarning):
    """Some of a program runs in eager PyTorch."""

    __module__ = "insitu.torch"


class DoubtfulError(UnsupportedError):
    """What follows depends on something that only a call would tell, so none of it can be compiled.

    That is a rank, or whether two tensors share a storage.
    """
