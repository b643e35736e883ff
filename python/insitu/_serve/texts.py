"""The texts in hand. Each waits for a place, and then has a thread that reads its stream."""

from __future__ import annotations

import asyncio
import concurrent.futures
import dataclasses
import time
from collections.abc import Callable
from typing import Any

from insitu._chat.reply import Prompt, Reply, Scored
from insitu._serve.metrics import Metrics


@dataclasses.dataclass(frozen=True)
class Piece:
    choice: int
    text: str = ""
    logprobs: list[Scored] = dataclasses.field(default_factory=list)
    ended: Reply | None = None
    """The whole reply, in a choice's last piece."""


class Texts:
    def __init__(self, places: int, metrics: Metrics) -> None:
        self._places = asyncio.Semaphore(places)
        self._threads = concurrent.futures.ThreadPoolExecutor(places, "text")
        self._metrics = metrics

    async def write(
        self, choice: int, prompt: Prompt, settings: dict[str, Any], give: Callable[[Piece], None]
    ) -> None:
        """Gives the pieces of a reply. If cancelled, it stops the text and then frees its place."""
        loop, metrics, arrived = asyncio.get_running_loop(), self._metrics, time.perf_counter()

        def read(reply: Reply) -> None:
            scored = 0
            for count, text in enumerate(reply):
                if count == 0:
                    metrics.first_text_seconds.observe(time.perf_counter() - arrived)
                loop.call_soon_threadsafe(give, Piece(choice, text, reply.logprobs[scored:]))
                scored = len(reply.logprobs)

        with metrics.waiting.track_inprogress():
            await self._places.acquire()
        try:
            reply = Reply(prompt, **settings)
            reading = loop.run_in_executor(self._threads, read, reply)
            try:
                with metrics.running.track_inprogress():
                    await asyncio.shield(reading)
            finally:
                reply.close()
                await asyncio.gather(reading, return_exceptions=True)
                metrics.count(reply)
        finally:
            self._places.release()
        give(Piece(choice, ended=reply))
