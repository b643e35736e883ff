"""Holding an answer to a JSON schema, or to the syntax of calls, with llguidance."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import llguidance
import numpy as np

from insitu._arrays import Array
from insitu._chat.tools import Syntax
from insitu._chat.vocabulary import Vocabulary
from insitu._errors import Error

# With free white space, a small model often writes nothing else until its limit.
_LAYOUT = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
_PLAIN_KEYWORDS = {"type", "properties", "required", "title", "description", "$defs", "$schema"}


def _json(schema: Mapping[str, Any]) -> str:
    try:
        return "%json " + json.dumps({**schema, "x-guidance": _LAYOUT}, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise Error(f"a schema must be a JSON object: {error}") from None


def _literal(text: str) -> str:
    return json.dumps(text) if text else ""


def _arguments(function: Mapping[str, Any]) -> dict[str, Any]:
    """A function that lists its parameters takes no others, though JSON Schema would allow them."""
    schema = {"type": "object", **(function.get("parameters") or {"properties": {}})}
    is_closed = "properties" in schema and schema.keys() <= _PLAIN_KEYWORDS
    return schema | {"additionalProperties": False} if is_closed else schema


def grammar_of(
    schema: Mapping[str, Any] | None,
    syntax: Syntax | None,
    tools: Sequence[Mapping[str, Any]],
    must_call: bool,
    may_call_several: bool,
) -> str:
    """A Lark grammar of the answers: calls of these tools, or else text, or JSON of the schema."""
    if syntax is None:
        return f"start: {_json(schema or {})}"
    rules = []
    for n, function in enumerate(tool["function"] for tool in tools):
        rules.append(f"tool{n}: {_literal(function['name'] + syntax.middle)} arguments{n}")
        rules.append(f"arguments{n}: {_json(_arguments(function))}")
    call = f"({' | '.join(f'tool{n}' for n in range(len(tools)))}) {_literal(syntax.tail)}"
    more = ""
    if may_call_several and syntax.separator is not None:
        more = f"({_literal(syntax.separator + syntax.head)} {call})*"
    after_trigger = (syntax.start + syntax.head).removeprefix(syntax.trigger)
    rules.append(f"calls: {_literal(after_trigger)} {call} {more} {_literal(syntax.end)}")
    trigger = _literal(syntax.trigger)
    if must_call:
        rules.append(f"start: {trigger} calls")
    elif schema is not None:
        rules += [f"start: {trigger} calls | answer", f"answer: {_json(schema)}"]
    elif syntax.tag:
        rules += ["start: TEXT | lead calls", f"lead[lazy]: TEXT {trigger}", "TEXT: /(?s:.*)/"]
    else:
        rules += [
            f"start: TEXT | {trigger} calls",
            f"TEXT: ANY & ~({trigger} ANY)",
            "ANY: /(?s:.*)/",
        ]
    return "\n".join(rules)


class _Tokens:
    """A vocabulary as llguidance takes it. The tokens that an answer shows are text to it."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary, size: int, stop: Sequence[int], shown: set[int]):
        self._vocabulary = vocabulary
        self.eos_token_id = stop[0]
        self.tokens = [vocabulary.bytes_of(token) for token in range(size)]
        self.special_token_ids = [
            token
            for token, text in enumerate(self.tokens)
            if token in stop or not text or (vocabulary.is_special(token) and token not in shown)
        ]
        hidden = set(self.special_token_ids)
        self._by_bytes = {text: n for n, text in enumerate(self.tokens) if n not in hidden}
        self._longest = max(map(len, self._by_bytes))
        self._marker = re.compile(
            "|".join(
                re.escape(m) for m, n in vocabulary.ids.items() if n < size and n not in hidden
            )
            or "(?!)"
        )

    def __call__(self, text: bytes) -> list[int]:
        """The tokens of a piece that the grammar forces, which must spell just that piece."""
        marked = self._marker.sub(
            lambda found: self._vocabulary.with_markers(found[0]), text.decode()
        )
        tokens = self._vocabulary.encode(marked)
        if b"".join(map(self._vocabulary.bytes_of, tokens)) == text:
            return tokens
        # The tokenizer has added a space or normalised a letter, as it does for a whole text.
        tokens = []
        while text:
            lengths = range(min(len(text), self._longest), 0, -1)
            length = next((n for n in lengths if text[:n] in self._by_bytes), 0)
            if not length:
                break
            tokens.append(self._by_bytes[text[:length]])
            text = text[length:]
        return tokens


def index_tokens(
    vocabulary: Vocabulary, size: int, stop: Sequence[int], shown: set[int]
) -> llguidance.LLTokenizer:
    if not stop:
        raise Error("a schema or a tool needs a stop token, and the model has none")
    tokens = llguidance.TokenizerWrapper(_Tokens(vocabulary, size, stop, shown))
    return llguidance.LLTokenizer(tokens, eos_token=list(stop))


class Constraint:
    """Gives the tokens that may follow, for one text."""

    def __init__(self, matcher: llguidance.LLMatcher, size: int) -> None:
        self._matcher = matcher
        self._size = size
        self._read = 0

    @classmethod
    def compile(cls, grammar: str, tokens: llguidance.LLTokenizer) -> Constraint:
        limits = llguidance.LLParserLimits(verbose_errors=False)
        matcher = llguidance.LLMatcher(tokens, grammar, log_level=0, limits=limits)
        constraint = cls(matcher, tokens.vocab_size)
        constraint._check()
        return constraint

    def copy(self) -> Constraint:
        return Constraint(self._matcher.deep_copy(), self._size)

    def __call__(self, tokens: list[int]) -> Array:
        self._matcher.consume_tokens(tokens[self._read :])
        self._read = len(tokens)
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(bits, count=self._size, bitorder="little").view(np.bool_)

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().partition("\n")[0]
            raise Error(f"the schema cannot be enforced: {reason}", code="unsupported")
