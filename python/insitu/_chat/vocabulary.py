"""Text to tokens, and tokens to bytes.

A *marker* is a token that gives a chat its structure, such as `<|im_end|>`. The tokenizer knows
each marker only by a random alias, which no text spells. So whatever it is given stays text, except
where `with_markers` has put an alias.
"""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import tokenizers

from insitu._errors import Error

# A byte-level vocabulary writes each byte that does not print as a letter from U+0100 on.
_PRINTED = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_OF = {chr(byte): byte for byte in _PRINTED} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*_PRINTED}))
}


def any_of(spellings: Iterable[str]) -> str:
    """A pattern for the longest of these. If there are none, it matches nothing."""
    return "|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"


def _rename(tokenizer: dict[str, Any], aliases: dict[str, str]) -> None:
    for token in tokenizer.get("added_tokens") or ():
        token["content"] = aliases.get(token["content"], token["content"])
    model = tokenizer["model"]
    if isinstance(model["vocab"], dict):
        model["vocab"] = {aliases.get(token, token): n for token, n in model["vocab"].items()}
    else:
        model["vocab"] = [[aliases.get(token, token), score] for token, score in model["vocab"]]
    if model.get("unk_token") in aliases:
        model["unk_token"] = aliases[model["unk_token"]]
    if "merges" in model:
        pairs = (pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"])
        model["merges"] = [
            (a, b) for a, b in pairs if not (a in aliases or b in aliases or a + b in aliases)
        ]


class Vocabulary:
    def __init__(self, tokenizer: dict[str, Any], templates: Collection[str]) -> None:
        """`tokenizer` is as in a tokenizer.json, and is changed."""
        added = tokenizer.get("added_tokens") or ()
        self.special = {token["content"] for token in added if token.get("special")}
        # Some models leave the tokens of their roles and tools without the flag.
        self.markers = self.special | {
            spelling
            for spelling in (token["content"] for token in added)
            if re.fullmatch(r"<.+>|\[.+\]", spelling) and any(spelling in t for t in templates)
        }
        self._marker = re.compile(any_of(self.markers))
        secret = secrets.randbits(96)
        self._aliases = {marker: f"{{{secret}:{n}}}" for n, marker in enumerate(self.markers)}
        _rename(tokenizer, self._aliases)
        try:
            whole = tokenizer | {"truncation": None, "padding": None}
            loaded = tokenizers.Tokenizer.from_str(json.dumps(whole))
            # transformers pins a release of the library that has no step of compiling.
            self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:  # That release raises nothing narrower.
            raise Error(f"its tokenizer cannot be loaded: {error}") from error
        self.ids: dict[str, int] = {
            marker: self._tokenizer.token_to_id(alias) for marker, alias in self._aliases.items()
        }
        """The token of each marker."""
        self._spellings = {token: marker for marker, token in self.ids.items()}
        self._bytes = {token: marker.encode() for marker, token in self.ids.items()}
        # Some decoders drop the space that starts a text, so a token is decoded after another.
        self._before = self.encode("a")
        self._skipped = len(self._tokenizer.decode(self._before, skip_special_tokens=False))

    def with_markers(self, text: str) -> str:
        """The text in a form from which `encode` takes each marker as its token."""
        return self._marker.sub(lambda found: self._aliases[found[0]], text)

    def encode(self, text: str, is_framed: bool = False) -> list[int]:
        """If `is_framed`, with the tokens that the tokenizer puts around a text."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise Error(f"the text is not valid Unicode: {error}") from None
        return list(self._tokenizer.encode(text, add_special_tokens=is_framed).ids)

    def is_special(self, token: int) -> bool:
        return self._spellings.get(token) in self.special

    def bytes_of(self, token: int) -> bytes:
        """What the token adds to a text, which may be part of a character."""
        if token not in self._bytes:
            self._bytes[token] = self._decode(token, self._before, self._skipped)
        return self._bytes[token]

    def first_bytes_of(self, token: int) -> bytes:
        """The same for a token that starts a text."""
        return self.bytes_of(token) if token in self._spellings else self._decode(token, [], 0)

    def _decode(self, token: int, before: Sequence[int], skipped: int) -> bytes:
        spelling = self._tokenizer.id_to_token(token)
        if spelling is None:  # A model may have more rows than its tokenizer has tokens.
            return b""
        text: str = self._tokenizer.decode([*before, token], skip_special_tokens=False)
        if "\ufffd" in text:
            if byte := re.fullmatch("<0x([0-9A-F]{2})>", spelling):
                return bytes.fromhex(byte[1])
            if all(letter in BYTE_OF for letter in spelling):
                return bytes(BYTE_OF[letter] for letter in spelling)
        return text[skipped:].encode()
