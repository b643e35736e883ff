"""One request for text, from its body to the last byte of its answer."""

from __future__ import annotations

import asyncio
import ctypes
import dataclasses
import json
import logging
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from insitu._chat.reply import Prompt
from insitu._errors import Error, InternalError
from insitu._generation import Generator
from insitu._serve.answers import Answer, ChatAnswer, TextAnswer
from insitu._serve.metrics import Metrics
from insitu._serve.refusals import Refusal
from insitu._serve.requests import Body, TextBody, parse
from insitu._serve.texts import Piece, Texts

_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_REQUESTS_PER_TRIM = 64


@dataclasses.dataclass(frozen=True)
class Limits:
    texts: int = 16
    queue: int = 64
    body_bytes: int = 2 << 20
    stalled_seconds: float = 30
    """How long a client may take to send its body, or to make room for more of the answer."""


class Service:
    """What the requests share."""

    def __init__(
        self,
        generator: Generator,
        name: str,
        is_name_needed: bool,
        template: str | None,
        limits: Limits,
    ) -> None:
        self.generator = generator
        self.language = generator._language.loaded
        self.name = name
        self.template = template
        self.limits = limits
        self.metrics = Metrics()
        self.texts = Texts(limits.texts, self.metrics)
        self.requests_in_hand = 0
        self._is_name_needed = is_name_needed
        self._ended_requests = 0

    def end_request(self) -> None:
        self.requests_in_hand -= 1
        self._ended_requests += 1
        # glibc keeps the gaps in each thread's heap, so the process would slowly grow.
        if self._ended_requests % _REQUESTS_PER_TRIM == 0:
            ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))

    def check_name(self, name: str | None) -> None:
        if self._is_name_needed and name not in (None, self.name):
            message = f"there is no model {name!r:.80}; this server has {self.name!r}"
            raise Refusal(404, "model_not_found", message, "model")


def _as_refusal(error: BaseException) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, Error) and not isinstance(error, InternalError):
        if error.code == "out_of_memory":
            return Refusal(503, error.code, str(error))
        return Refusal(
            400, "unsupported" if error.code == "unsupported" else "invalid_value", str(error)
        )
    logging.getLogger("uvicorn.error").error("A request failed", exc_info=error)
    return Refusal(500, "internal", "the server failed; its log has the cause")


class Exchange:
    def __init__(
        self, service: Service, kind: type[Body], scope: Scope, receive: Receive, send: Send
    ):
        self._service = service
        self._kind = kind
        self._request = Request(scope, receive)
        self._send = send
        self._is_streaming = False

    async def run(self) -> None:
        service, limits = self._service, self._service.limits
        service.requests_in_hand += 1
        try:
            if service.requests_in_hand > limits.texts + limits.queue:
                raise Refusal(429, "queue_full", "the server's queue is full; try again later")
            with service.metrics.request_seconds.time():
                body, prompts = await run_in_threadpool(self._prepare, await self._read_body())
                await self._answer(body, prompts)
        except ClientDisconnect:
            pass
        except Exception as error:
            refusal = _as_refusal(error)
            if self._is_streaming:
                await self._send_events([refusal.body], is_last=True)
            else:
                await refusal.response()(self._request.scope, self._request.receive, self._send)
        finally:
            service.end_request()

    async def _read_body(self) -> bytes:
        limits = self._service.limits
        too_large = Refusal(413, "body_too_large", f"a body may have {limits.body_bytes} bytes")
        if int(self._request.headers.get("content-length", 0)) > limits.body_bytes:
            raise too_large

        async def read() -> bytes:
            body = bytearray()
            async for part in self._request.stream():
                body += part
                if len(body) > limits.body_bytes:
                    raise too_large
            return bytes(body)

        try:
            return await asyncio.wait_for(read(), limits.stalled_seconds)
        except asyncio.TimeoutError:
            message = f"the body did not arrive within {limits.stalled_seconds:g} seconds"
            raise Refusal(408, "body_too_slow", message) from None

    def _prepare(self, text: bytes) -> tuple[Body, list[Prompt]]:
        """Finds each fault of the request now, so that a refusal never waits in the queue."""
        service, generator = self._service, self._service.generator
        body = parse(self._kind, text)
        service.check_name(body.model)
        prompts = body.prompts(generator, service.language, service.template)
        for prompt in prompts:
            if len(prompt.tokens) >= generator.max_length:
                message = (
                    f"the prompt has {len(prompt.tokens)} tokens, and this model's maximum context "
                    f"length is {generator.max_length} tokens, with the answer"
                )
                raise Refusal(400, "context_length_exceeded", message)
            # The engine checks the tokens and the settings at once, and works only when it is read.
            generator.stream(prompt.tokens, **body.settings(0)).close()
        return body, prompts

    def _new_answer(self, body: Body) -> Answer:
        name, is_scored = self._service.name, "logprobs" in body.settings(0)
        if not isinstance(body, TextBody):
            return ChatAnswer(name, body.n, is_scored)
        spell = self._service.language.vocabulary.bytes_of
        echoes = [
            each if isinstance(each, str) else b"".join(map(spell, each)).decode(errors="replace")
            for each in body.given_prompts()
        ]
        return TextAnswer(name, body.n, is_scored, echoes, body.echo)

    async def _answer(self, body: Body, prompts: list[Prompt]) -> None:
        answer = self._new_answer(body)
        events: asyncio.Queue[Piece | Exception] = asyncio.Queue()

        async def watch() -> None:
            while (await self._request.receive())["type"] != "http.disconnect":
                pass
            events.put_nowait(ClientDisconnect())

        async def write(choice: int) -> None:
            prompt, settings = prompts[choice // body.n], body.settings(choice % body.n)
            try:
                await self._service.texts.write(choice, prompt, settings, events.put_nowait)
            except Exception as error:
                events.put_nowait(error)

        unfinished = len(prompts) * body.n
        tasks = [asyncio.create_task(work) for work in (watch(), *map(write, range(unfinished)))]
        try:
            while unfinished:
                event = await events.get()
                if isinstance(event, Exception):
                    raise event
                unfinished -= event.ended is not None
                chunks = answer.add(event)
                if body.stream:
                    await self._send_events(chunks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if body.stream:
            usage = [answer.usage_chunk()] if body.stream_options.include_usage else []
            await self._send_events([*usage, "[DONE]"], is_last=True)
        else:
            response = JSONResponse(answer.whole())
            await response(self._request.scope, self._request.receive, self._send)

    async def _send_events(self, events: list[Any], is_last: bool = False) -> None:
        if not self._is_streaming:
            self._is_streaming = True
            await self._send(
                {"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS}
            )
        # In ASCII, since some clients also break lines at U+2028 and its like.
        lines = (each if isinstance(each, str) else json.dumps(each) for each in events)
        text = "".join(f"data: {line}\n\n" for line in lines).encode()
        message = {"type": "http.response.body", "body": text, "more_body": not is_last}
        try:
            await asyncio.wait_for(self._send(message), self._service.limits.stalled_seconds)
        except asyncio.TimeoutError:
            raise ClientDisconnect from None
