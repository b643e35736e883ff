"""The compile's options for a program that cannot be edited, which `insitu exec` passes on."""

import os
import shlex
from typing import Any

from insitu import _core
from insitu._errors import Error

VARIABLE = "INSITU_OPTIONS"


def launch_options() -> dict[str, Any]:
    """The keywords of `insitu.compile` that the environment's flags change."""
    text = os.environ.get(VARIABLE)
    if not text:
        return {}
    try:
        words = shlex.split(text)
        given, count = _core.parse_launch(words)
    except (Error, ValueError) as error:
        raise Error(f"{VARIABLE} cannot be read: {error}") from None
    if count < len(words):
        raise Error(f"{VARIABLE} must hold only flags, not {words[count]!r}")
    defaults, _ = _core.parse_launch([])
    return {name: value for name, value in given.items() if value != defaults[name]}
