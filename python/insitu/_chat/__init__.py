"""From a model's name to its files, and from messages to text.

This module needs only the standard library. The others need the extra `insitu[serve]`, and are
imported at their first use.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from insitu._errors import Error

if TYPE_CHECKING:
    from insitu._chat.language import Language

_NAME = re.compile(
    r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>[\w./-]+))?(?::(?P<tag>[\w.-]+))?",
    re.ASCII,
)


@contextlib.contextmanager
def needing_extra(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise Error(
            f"{what} needs the package {error.name}; install insitu with its extra, "
            "as in `pip install '.[serve]'`",
            code="unsupported",
        ) from error


def locate(model: str | os.PathLike[str]) -> Path:
    """The model's folder or file. A name on Hugging Face that is no path here is fetched."""
    name = _NAME.fullmatch(model) if isinstance(model, str) else None
    if not name or os.path.lexists(model) or name["repository"].endswith((".gguf", ".onnx")):
        return Path(model)
    with needing_extra(f"{model} is not on this machine, and fetching it from Hugging Face"):
        from insitu._chat.hub import fetch
    return fetch(**name.groupdict())


class LazyLanguage:
    """A model's tokenizer and template, read at their first use. A pickle holds only the path."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyLanguage, (self._path,)

    @functools.cached_property
    def loaded(self) -> Language:
        with needing_extra("a chat"):
            from insitu._chat.language import Language
        return Language.read(self._path)
