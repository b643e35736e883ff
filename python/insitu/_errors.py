"""The errors that insitu raises."""


class Error(Exception):
    """A fault in a model, an input or a file, and the base of every error of insitu's.

    `code` tells the kind of fault, such as "invalid_argument". docs/python.md lists them.
    """

    __module__ = "insitu"
    code = "failed"

    def __init__(self, *args: object, code: str | None = None) -> None:
        super().__init__(*args)
        if code is not None:
            self.code = code


class UnsafeError(Error):
    """The program asks for an in-place write that would damage a value."""

    __module__ = "insitu"
    code = "unsafe"


class InternalError(Error):
    """A fault of insitu's own."""

    __module__ = "insitu"
    code = "internal"
