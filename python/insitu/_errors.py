"""The errors that insitu raises."""


class Error(Exception):
    """A fault in a model, an input or a file, and the base of every error of insitu's."""

    __module__ = "insitu"


class UnsafeError(Error):
    """The program asks for an in-place write that would damage a value."""

    __module__ = "insitu"


class InternalError(Error):
    """A fault of insitu's own."""

    __module__ = "insitu"
