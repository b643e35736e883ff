"""From a stream of tokens to text: whole characters, up to a stop string or a call of a tool."""

from __future__ import annotations

import codecs
import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from insitu._chat.tools import Syntax
from insitu._chat.vocabulary import Vocabulary

if TYPE_CHECKING:
    from insitu._chat.grammar import Constraint
    from insitu._generation import Generator


@dataclasses.dataclass(frozen=True)
class Scored:
    """A token of a reply, with its log-probability and those of the likeliest in its place."""

    text: bytes
    logprob: float
    likeliest: list[tuple[bytes, float]]
    offset: int
    """The character of the reply at which it starts."""


@dataclasses.dataclass(frozen=True)
class Prompt:
    """All that a reply needs besides its settings, checked. It can be answered many times."""

    generator: Generator
    vocabulary: Vocabulary
    tokens: list[int]
    stop_tokens: list[int]
    stop_strings: Sequence[str]
    is_continued: bool = False
    """Whether the reply goes on from the prompt's text, and so keeps a space at its start."""
    shown: frozenset[int] = frozenset()
    """The special tokens that the reply spells."""
    syntax: Syntax | None = None
    is_call_whole: bool = False
    """Whether calls count only at the start of the reply."""
    constraint: Constraint | None = None


def _open_end(text: str, endings: Sequence[str]) -> int:
    """Where the part of the text starts that could still become one of these."""
    first = max(len(text) - max(map(len, endings), default=0), 0)
    places = range(first, len(text))
    return next((p for p in places if any(e.startswith(text[p:]) for e in endings)), len(text))


class Reply:
    """Iterates over the pieces of an answer's text.

    Attributes:
        finish_reason: None, and then "stop", "length" or "tool_calls".
        tool_calls: The calls in OpenAI's form, once the answer has ended.
        logprobs: With `logprobs=k`, the tokens of the text so far.
        prompt_tokens, new_tokens: The counts of tokens so far.
    """

    def __init__(self, prompt: Prompt, max_new_tokens: int | None, **settings: Any) -> None:
        self.finish_reason: str | None = None
        self.tool_calls: list[dict[str, Any]] = []
        self.logprobs: list[Scored] = []
        self.prompt_tokens = len(prompt.tokens)
        self.new_tokens = 0
        if prompt.constraint:
            settings["allowed"] = prompt.constraint.copy()
        self._prompt = prompt
        self._stream = prompt.generator.stream(
            prompt.tokens, max_new_tokens, stop=prompt.stop_tokens, **settings
        )
        self._is_scored = settings.get("logprobs") is not None
        self._decode: Callable[..., str] = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._has_ended = False
        self._given = 0
        self._held = ""
        self._held_scores: collections.deque[Scored] = collections.deque()
        self._calls: str | None = None

    @property
    def reused_tokens(self) -> int:
        return int(self._stream.reused_tokens)

    def close(self) -> None:
        """Ends the answer. Any thread may call it."""
        self._stream.close()

    def __iter__(self) -> Iterator[str]:
        return self

    def __next__(self) -> str:
        while not self._has_ended:
            token = next(self._stream, None)
            self._has_ended = token is None
            text = self._decode(b"", True) if token is None else self._text_of(token)
            piece = self._release(text)
            if self._has_ended:
                self._finish()
            if piece:
                return piece
        raise StopIteration

    def _text_of(self, token: int) -> str:
        prompt, vocabulary = self._prompt, self._prompt.vocabulary
        is_first = self.new_tokens == 0 and not prompt.is_continued
        self.new_tokens += 1
        if vocabulary.is_special(token) and token not in prompt.shown:
            return ""
        text = vocabulary.first_bytes_of(token) if is_first else vocabulary.bytes_of(token)
        if self._is_scored and self._calls is None:
            logprob, likeliest = self._stream.logprobs[self.new_tokens - 1]
            others = [(text if n == token else vocabulary.bytes_of(n), p) for n, p in likeliest]
            self._held_scores.append(Scored(text, logprob, others, self._given + len(self._held)))
        return self._decode(text)

    def _release(self, new: str) -> str:
        """Takes more text, and gives as much as can be neither a stop string nor a call."""
        if self._calls is not None:
            self._calls += new
            return ""
        text, syntax = self._held + new, self._prompt.syntax
        stops = self._prompt.stop_strings
        ends = [(text.find(stop), True) for stop in stops if stop in text]
        open_end = _open_end(text, stops)
        if syntax:
            trigger = syntax.trigger
            is_at_start = self._given == 0 and trigger.startswith(text[: len(trigger)])
            if is_at_start or not self._prompt.is_call_whole:
                open_end = min(open_end, _open_end(text, [trigger]))
                ends += [(text.find(trigger), False)] if trigger in text else []
        if ends:
            length, is_stop = min(ends)
            if is_stop:
                self._has_ended, self.finish_reason = True, "stop"
            else:
                self._calls = text[length:]
        else:
            length = len(text) if self._has_ended else open_end
        self._held = text[length:]
        self._given += length
        while self._held_scores and self._held_scores[0].offset < self._given:
            self.logprobs.append(self._held_scores.popleft())
        return text[:length]

    def _finish(self) -> None:
        self.finish_reason = self.finish_reason or self._stream.finish_reason
        self._stream.close()
        if self._prompt.syntax and self._calls is not None:
            self.tool_calls = self._prompt.syntax.read(self._calls)
            if self.finish_reason == "stop" and self.tool_calls:
                self.finish_reason = "tool_calls"
