"""A generator's settings as Python has them. What they mean is in src/generation."""

from __future__ import annotations

import dataclasses
import json
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from insitu import _core
from insitu._errors import Error

SETTINGS = tuple(_core.setting_names())


def token_ids(what: str, given: Iterable[int], vocabulary: int) -> list[int]:
    try:
        if isinstance(given, str | bytes):
            raise TypeError
        tokens = [operator.index(token) for token in given]
    except TypeError:
        raise Error(f"{what} must be a list of token ids, not {given!r:.60}") from None
    for position, token in enumerate(tokens):
        if not 0 <= token < vocabulary:
            raise Error(
                f"token {token}, at position {position} of {what}, is out of range: "
                f"the vocabulary has {vocabulary} tokens"
            )
    return tokens


def _as_json(name: str, value: Any) -> Any:
    def plain(part: Any) -> Any:
        return part.tolist() if isinstance(part, np.generic | np.ndarray) else list(part)

    try:
        text = json.dumps(value, default=plain, allow_nan=False, ensure_ascii=False)
        return json.loads(text.encode())
    except (TypeError, ValueError):
        raise Error(f"{name} cannot be {value!r:.60}") from None


@dataclasses.dataclass(frozen=True)
class Sampling:
    vocabulary: int
    exported: str
    """The export's settings, as JSON."""
    given: dict[str, Any] = dataclasses.field(default_factory=dict)

    def changed(self, settings: Mapping[str, Any]) -> Sampling:
        """With each of these that is not None."""
        for name in settings.keys() - SETTINGS:
            raise TypeError(f"there is no setting {name!r}; there are {', '.join(SETTINGS)}")
        new = {name: _as_json(name, value) for name, value in settings.items() if value is not None}
        # Either says whether to sample, and the later one counts.
        stale = {"do_sample"} if "temperature" in new else set()
        kept = {name: value for name, value in self.given.items() if name not in stale}
        return dataclasses.replace(self, given=kept | new)

    def settings(self) -> _core.Settings:
        if self.given.keys() & {"language", "task"}:
            self.opening()  # A wrong one is an error even where no prompt is empty.
        return _core.Settings(self.vocabulary, self.exported, json.dumps(self.given))

    def opening(self) -> list[list[int]]:
        """For each place after an encoder-decoder's start token, the tokens that may take it."""
        return _core.opening_of(self.vocabulary, self.exported, json.dumps(self.given))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 2 kept each setting by itself."""
        if "exported" not in state:
            exported = {
                "eos_token_id": sorted(state["stop"]),
                "suppress_tokens": state["suppress"],
                "begin_suppress_tokens": state["suppress_first"],
            }
            given = {name: state[name] for name in ("temperature", "top_k", "top_p", "seed")}
            state = vars(Sampling(state["vocabulary"], json.dumps(exported)).changed(given))
        self.__dict__.update(state)
