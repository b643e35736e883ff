"""The vocabulary of a GGUF file, as a tokenizer that gives llama.cpp's tokens."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from typing import Any

from insitu._chat.description import Description
from insitu._chat.vocabulary import BYTE_OF
from insitu._errors import Error


class _Kind(enum.IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4


_SUFFIX = r"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _words(digits: str) -> str:
    return rf"{_SUFFIX}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(suffix: str, digits: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


# A file only names its way of cutting text into words. Each pattern cuts the last one's pieces.
_LLAMA3 = ("llama3", "llama-v3", "llama-bpe", "falcon3", "pixtral", "lfm2")
_PATTERNS = {
    name: patterns
    for names, patterns in [
        (_LLAMA3, [_words(r"\p{N}{1,3}")]),
        (("dbrx", "smaug-bpe"), [_words(r"\p{N}{1,3}")]),
        (("qwen2", "deepseek-r1-qwen", "stablelm2", "megrez"), [_words(r"\p{N}")]),
        (("tekken",), [_cased_words("", r"\p{N}")]),
        (("gpt-4o", "llama4"), [_cased_words(f"{_SUFFIX}?", r"\p{N}{1,3}")]),
        (("gpt-2", "phi-2", "mpt", "olmo"), [_GPT2]),
        (("smollm", "starcoder", "refact", "command-r", "exaone"), [r"\p{N}", _GPT2]),
        (("default",), [r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9][0-9][0-9]"]),
    ]
    for name in names
}
# These take a word that is a token as it is, and start a text with a token unless the file says no.
_WHOLE_WORDS = (*_LLAMA3, "tekken")
# Converters have often left the tokens that end a turn unmarked.
_ENDINGS = {
    "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>",
    "<|end_of_text|>", "</s>", "<eos>", "<｜end▁of▁sentence｜>",
}  # fmt: skip


def _byte_level(words: str, merges: Sequence[str], tokens: Sequence[str]) -> dict[str, Any]:
    if words not in _PATTERNS:
        raise Error(
            f"the pre-tokenizer {words!r} is not supported; use the model's checkpoint, "
            f"or a file with one of {', '.join(_PATTERNS)}",
            code="unsupported",
        )
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in _PATTERNS[words]
    ]
    # A control character that has no token is dropped, but still keeps its neighbours apart.
    known = {BYTE_OF.get(token) for token in tokens}
    if missing := "".join(rf"\x{byte:02x}" for byte in range(128) if byte not in known):
        splits.append(splits[-1] | {"pattern": {"Regex": f"[{missing}]"}, "behavior": "Removed"})
    as_bytes = {
        "type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False,
    }  # fmt: skip
    return {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, as_bytes]},
        "decoder": as_bytes,
        "model": {
            "merges": [merge.split(" ", 1) for merge in merges],
            "ignore_merges": words in _WHOLE_WORDS,
        },
    }


def _sentence_piece(scores: Mapping[str, float], adds_space: bool) -> dict[str, Any]:
    """SentencePiece joins the two neighbours that make the best token, and the first such pair.

    Runs of spaces have equal scores. There, the first pair is the one whose left part has grown.
    """
    ranked = sorted(
        (-score, -cut, token)
        for token, score in scores.items()
        for cut in range(1, len(token))
        if token[:cut] in scores and token[cut:] in scores
    )
    normalizers = [{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    decoders: list[dict[str, Any]] = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if adds_space:
        normalizers.insert(0, {"type": "Prepend", "prepend": "▁"})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": {
            "merges": [[token[:-cut], token[-cut:]] for _, cut, token in ranked],
            "byte_fallback": True,
        },
    }


def _added_tokens(tokens: list[str], kinds: Sequence[int], model: str) -> list[dict[str, Any]]:
    # Phi-3's markers swallow the white space after them, which its files do not record.
    is_phi3 = "phi-3" in model.lower() or "phi3" in model.lower()
    added = []
    for number, (token, kind) in enumerate(zip(tokens, kinds, strict=True)):
        is_special = kind in (_Kind.UNKNOWN, _Kind.CONTROL) or token in _ENDINGS
        if is_special or kind == _Kind.USER_DEFINED:
            strips = is_phi3 and token not in ("<unk>", "<s>", "<|endoftext|>")
            flags = {"single_word": False, "lstrip": False, "rstrip": strips, "normalized": False}
            added.append({"id": number, "content": token, "special": is_special} | flags)
    return added


def describe_gguf(metadata: Mapping[str, Any]) -> Description:
    def field(name: str, default: Any = None) -> Any:
        return metadata.get(f"tokenizer.ggml.{name}", default)

    family, words = field("model", "none"), field("pre") or "default"
    if family in ("none", "no_vocab") or field("tokens") is None:
        raise Error("it has no vocabulary, so the model takes only token ids", code="unsupported")
    tokens = [token or f"[EMPTY_{number}]" for number, token in enumerate(field("tokens"))]
    kinds = field("token_type", [_Kind.NORMAL] * len(tokens))
    scores = field("scores", [0.0] * len(tokens))
    if not len(tokens) == len(kinds) == len(scores):
        raise Error(f"it has {len(tokens)} tokens, {len(kinds)} types and {len(scores)} scores")
    if family == "gpt2":
        tokenizer = _byte_level(words, field("merges", []), tokens)
        numbers, adds_start = {}, words in _WHOLE_WORDS
    elif family == "llama":
        by_token = dict(zip(tokens, scores, strict=True))
        tokenizer = _sentence_piece(by_token, field("add_space_prefix", True))
        numbers, adds_start = {"unknown": 0, "bos": 1, "eos": 2}, True
    else:
        raise Error(
            f"the tokenizer {family!r} is not supported; use the model's checkpoint",
            code="unsupported",
        )
    vocabulary = {token: number for number, token in enumerate(tokens)}
    model = tokenizer["model"]
    # llama.cpp bears with a merge whose tokens are missing, and the library does not.
    model["merges"] = [
        pair for pair in model["merges"] if all(t in vocabulary for t in (*pair, "".join(pair)))
    ]
    model |= {"type": "BPE", "vocab": vocabulary}
    added = _added_tokens(tokens, kinds, metadata.get("general.name", ""))

    named = {}
    for role, name in {"bos": "bos", "eos": "eos", "unknown": "unk", "padding": "pad"}.items():
        number = field(f"{role}_token_id", numbers.get(role))
        if number is not None and 0 <= number < len(tokens):
            named[f"{name}_token"] = tokens[number]
    keys = {"default": "tokenizer.chat_template", "tool_use": "tokenizer.chat_template.tool_use"}
    templates = {name: metadata[key] for name, key in keys.items() if key in metadata}
    adds_start = field("add_bos_token", adds_start) and "bos_token" in named
    opening = [vocabulary[named["bos_token"]]] if adds_start else []
    return Description(
        tokenizer | {"version": "1.0", "added_tokens": added}, templates, named, opening
    )
