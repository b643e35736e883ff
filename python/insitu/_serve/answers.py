"""The pieces of replies as OpenAI's objects, whole or in chunks."""

from __future__ import annotations

import secrets
import time
from collections.abc import Sequence
from typing import Any

from insitu._chat.reply import Reply, Scored
from insitu._serve.texts import Piece

Json = dict[str, Any]
# JSON has no infinity, and this is what OpenAI gives for a token that cannot be.
_LEAST_LOGPROB = -9999.0


def _spelling(text: bytes) -> str:
    return text.decode(errors="backslashreplace")


def _token(text: bytes, logprob: float) -> Json:
    return {"token": _spelling(text), "logprob": max(_LEAST_LOGPROB, logprob), "bytes": list(text)}


class Answer:
    """The answer to one request. A subclass gives the form of a choice."""

    prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, model: str, choices_of_prompt: int, is_scored: bool) -> None:
        self._head = {
            "id": f"{self.prefix}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model,
        }
        self._choices_of_prompt = choices_of_prompt
        self._is_scored = is_scored
        self._texts: dict[int, list[str]] = {}
        self._ended: dict[int, Reply] = {}

    def add(self, piece: Piece) -> list[Json]:
        """Takes a piece, and gives the chunks that a stream sends for it."""
        is_first = piece.choice not in self._texts
        self._texts.setdefault(piece.choice, []).append(piece.text)
        if piece.ended:
            self._ended[piece.choice] = piece.ended
        common = {"index": piece.choice, "logprobs": None, "finish_reason": None}
        return [
            self._head | {"object": self.chunk_object, "choices": [common | choice]}
            for choice in self._chunks(piece, is_first)
        ]

    def usage_chunk(self) -> Json:
        return self._head | {"object": self.chunk_object, "choices": [], "usage": self._usage()}

    def whole(self) -> Json:
        choices = [
            {"index": n, "finish_reason": reply.finish_reason}
            | self._choice(n, "".join(self._texts[n]), reply)
            | {"logprobs": self._logprobs(reply.logprobs) if self._is_scored else None}
            for n, reply in sorted(self._ended.items())
        ]
        return self._head | {
            "object": self.whole_object,
            "choices": choices,
            "usage": self._usage(),
        }

    def _usage(self) -> Json:
        firsts = [reply for n, reply in self._ended.items() if n % self._choices_of_prompt == 0]
        read = sum(reply.prompt_tokens for reply in firsts)
        written = sum(reply.new_tokens for reply in self._ended.values())
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": sum(r.reused_tokens for r in firsts)},
        }

    def _scores_of(self, piece: Piece) -> Json:
        return {"logprobs": self._logprobs(piece.logprobs)} if self._is_scored else {}

    def _choice(self, choice: int, text: str, reply: Reply) -> Json:
        raise NotImplementedError

    def _chunks(self, piece: Piece, is_first: bool) -> list[Json]:
        raise NotImplementedError

    def _logprobs(self, tokens: Sequence[Scored]) -> Json:
        raise NotImplementedError


class ChatAnswer(Answer):
    prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _choice(self, choice: int, text: str, reply: Reply) -> Json:
        message: Json = {"role": "assistant", "content": text, "refusal": None}
        if reply.tool_calls:
            message |= {"content": text or None, "tool_calls": reply.tool_calls}
        return {"message": message}

    def _chunks(self, piece: Piece, is_first: bool) -> list[Json]:
        chunks: list[Json] = [{"delta": {"role": "assistant", "content": ""}}] if is_first else []
        if not piece.ended:
            return [*chunks, {"delta": {"content": piece.text}} | self._scores_of(piece)]
        for index, call in enumerate(piece.ended.tool_calls):
            chunks.append({"delta": {"tool_calls": [{"index": index} | call]}})
        return [*chunks, {"delta": {}, "finish_reason": piece.ended.finish_reason}]

    def _logprobs(self, tokens: Sequence[Scored]) -> Json:
        content = [
            _token(each.text, each.logprob) | {"top_logprobs": [_token(*t) for t in each.likeliest]}
            for each in tokens
        ]
        return {"content": content, "refusal": None}


class TextAnswer(Answer):
    prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, model: str, n: int, is_scored: bool, prompts: list[str], echo: bool) -> None:
        super().__init__(model, n, is_scored)
        self._echoes = [prompt if echo else "" for prompt in prompts for _ in range(n)]

    def _choice(self, choice: int, text: str, reply: Reply) -> Json:
        return {"text": self._echoes[choice] + text}

    def _chunks(self, piece: Piece, is_first: bool) -> list[Json]:
        text = (self._echoes[piece.choice] if is_first else "") + piece.text
        if piece.ended:
            return [{"text": text, "finish_reason": piece.ended.finish_reason}]
        return [{"text": text} | self._scores_of(piece)]

    def _logprobs(self, tokens: Sequence[Scored]) -> Json:
        return {
            "tokens": [_spelling(each.text) for each in tokens],
            "token_logprobs": [max(_LEAST_LOGPROB, each.logprob) for each in tokens],
            "top_logprobs": [
                {_spelling(text): max(_LEAST_LOGPROB, logprob) for text, logprob in each.likeliest}
                for each in tokens
            ],
            "text_offset": [each.offset for each in tokens],
        }
