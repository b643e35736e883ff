"""A generator's options and settings as Python has them. What they mean is in src/generation."""

from __future__ import annotations

import array
import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from insitu import _core
from insitu._errors import Error
from insitu._options import Options

SETTINGS = tuple(_core.setting_names())


@dataclasses.dataclass
class GeneratorOptions:
    """The extension module reads these fields."""

    compile: Options
    settings: str
    """Those that take the place of the export's own, as JSON."""
    max_length: int | None = None
    prefix_bytes: int | None = None
    speculate: bool = True


def token_ids(what: str, given: Iterable[int]) -> list[int]:
    try:
        if isinstance(given, str | bytes):
            raise TypeError
        return array.array("q", given).tolist()
    except (TypeError, OverflowError):
        raise Error(f"{what} must be a list of token ids, not {given!r:.60}") from None


def _plain(part: Any) -> Any:
    return part.tolist() if isinstance(part, np.generic | np.ndarray) else list(part)


def settings_json(settings: Mapping[str, Any]) -> str:
    members = {}
    for name, value in settings.items():
        if name not in SETTINGS:
            raise TypeError(f"there is no setting {name!r}; there are {', '.join(SETTINGS)}")
        plain = {str(k): v for k, v in value.items()} if isinstance(value, Mapping) else value
        try:
            text = json.dumps(plain, default=_plain, allow_nan=False, ensure_ascii=False)
            members[name] = json.loads(text.encode())
        except (TypeError, ValueError):
            raise Error(f"{name} cannot be {value!r:.60}") from None
    return json.dumps(members)
