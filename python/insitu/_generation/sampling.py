"""Choosing a token from its logits."""

from __future__ import annotations

import dataclasses
import math
import numbers
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from insitu._arrays import Array
from insitu._errors import Error
from insitu._options import whole_number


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


@dataclasses.dataclass(frozen=True)
class Sampling:
    """See `Generator`."""

    vocabulary: int
    stop: frozenset[int]
    suppress: list[int]
    suppress_first: list[int]
    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    seed: int | None = None

    def changed(self, **settings: Any) -> Sampling:
        """With each of these that is not None."""
        new = {name: value for name, value in settings.items() if value is not None}
        if "stop" in new:
            new["stop"] = frozenset(token_ids("stop", new["stop"], self.vocabulary))
        if "suppress" in new:
            new["suppress"] = token_ids("suppress", new["suppress"], self.vocabulary)
            new["suppress_first"] = []
            if len(set(new["suppress"])) == self.vocabulary:
                raise Error("suppress leaves no token to choose")
        for name in new.keys() & {"top_k", "seed"}:
            new[name] = whole_number(name, new[name], bits=64)
        temperature, top_p = new.get("temperature", 0), new.get("top_p", 1)
        if not (isinstance(temperature, numbers.Real) and 0 <= float(temperature) < math.inf):
            raise Error(f"temperature must be a number of zero or more, not {temperature!r}")
        if not (isinstance(top_p, numbers.Real) and 0 < float(top_p) <= 1):
            raise Error(f"top_p must be over 0 and at most 1, not {top_p!r}")
        return dataclasses.replace(self, **new)


class Sampler:
    """The choices for one text. Its numbers follow from the seed and its place in the batch."""

    def __init__(self, sampling: Sampling, row: int) -> None:
        self._sampling = sampling
        self._suppressed = sampling.suppress + sampling.suppress_first
        if sampling.temperature > 0:
            self._random = np.random.default_rng(
                None if sampling.seed is None else [sampling.seed, row]
            )

    def choose(self, logits: Array) -> int:
        """It may overwrite `logits`."""
        if self._suppressed:
            logits[self._suppressed] = -np.inf
            self._suppressed = self._sampling.suppress
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise Error(
                f"the model's highest logit is {logits[best]}; "
                "if its caches overflow 16 bits, state_dtype='float32' cures that"
            )
        return self._draw(logits, best) if self._sampling.temperature > 0 else best

    def _draw(self, logits: Array, best: int) -> int:
        top_k, top_p = self._sampling.top_k, self._sampling.top_p
        if 0 < top_k < len(logits):
            tokens = np.sort(np.argpartition(logits, -top_k)[-top_k:])
        else:
            tokens = np.arange(len(logits))
        with np.errstate(over="ignore"):
            gaps = logits[tokens].astype(np.float64) - float(logits[best])
            shares = np.exp(gaps / float(self._sampling.temperature))
        if top_p < 1:
            shares /= shares.sum()
            # Those under this share add up to less than what is cut, so they need no sorting.
            likely = np.flatnonzero(shares >= (1 - top_p) / len(shares))
            likely = likely[np.argsort(-shares[likely], kind="stable")]
            kept = likely[: np.searchsorted(shares[likely].cumsum(), top_p) + 1]
            tokens, shares = tokens[kept], shares[kept]
        ends = shares.cumsum()
        return int(tokens[np.searchsorted(ends, self._random.random() * ends[-1], side="right")])
