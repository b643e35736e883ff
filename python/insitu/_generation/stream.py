"""The new tokens of one text, as an iterator."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from insitu import _core
from insitu._errors import Error

Allowed = Callable[[list[int]], Any]
Logprobs = tuple[float, list[tuple[int, float]]]


class TokenStream(Iterator[int]):
    """What `Generator.stream` gives. Closing it, or dropping it, frees the text's place."""

    def __init__(
        self, core: _core.Stream, vocabulary: int, has_logprobs: bool, allowed: Allowed | None
    ) -> None:
        self._core = core
        self._vocabulary = vocabulary
        self._has_logprobs = has_logprobs
        self._allowed = allowed
        self._tokens: list[int] = []
        self._is_over = False
        self.logprobs: list[Logprobs] = []
        """For each token so far, its log-probability and the likeliest tokens with theirs."""

    @property
    def prompt(self) -> list[int]:
        """With the tokens that stand for an empty one, such as Whisper's language."""
        return self._core.prompt

    @property
    def finish_reason(self) -> str | None:
        """None until the last token has been given, and then "stop" or "length"."""
        return (None, "stop", "length")[self._core.finish]

    @property
    def reused_tokens(self) -> int:
        """How many of the prompt's tokens were not read again."""
        return self._core.reused_tokens

    def close(self) -> None:
        """Ends the text. Any thread may call it, also while another waits for a token."""
        self._is_over = True
        self._core.close()

    def __next__(self) -> int:
        if self._is_over or self.finish_reason:
            raise StopIteration
        try:
            choice = self._core.next(self._mask())
        except Error:
            self.close()
            raise
        if choice is None:
            raise StopIteration
        token, logprob, likeliest = choice
        self._tokens.append(token)
        if self._has_logprobs:
            self.logprobs.append((logprob, likeliest))
        return token

    def _mask(self) -> bytes:
        if self._allowed is None:
            return b""
        given = self._allowed(self._tokens.copy())
        mask = np.ones(self._vocabulary, bool) if given is None else np.asarray(given)
        if mask.dtype != bool or mask.shape != (self._vocabulary,):
            raise Error(
                f"allowed must give None or bool[{self._vocabulary}], "
                f"not {mask.dtype}{list(mask.shape)}"
            )
        return mask.tobytes()
