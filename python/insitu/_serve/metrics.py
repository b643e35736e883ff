"""What `/metrics` tells Prometheus."""

from __future__ import annotations

import prometheus_client as prometheus

from insitu._chat.reply import Reply

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"insitu_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str) -> prometheus.Gauge:
            return prometheus.Gauge(f"insitu_{name}", meaning, registry=registry)

        def seconds(name: str, meaning: str) -> prometheus.Histogram:
            return prometheus.Histogram(
                f"insitu_{name}_seconds", meaning, registry=registry, buckets=_SECONDS
            )

        self.requests = counter("requests", "Requests that were answered", "path", "status")
        self.running = gauge("texts_running", "Texts that are being written")
        self.waiting = gauge("texts_waiting", "Texts that wait for a place")
        self.first_text_seconds = seconds("first_text", "From joining the queue to the first text")
        self.request_seconds = seconds("request", "From a request for text to its end")
        self._texts = counter("texts", "Texts that have ended", "reason")
        self._prompt_tokens = counter("prompt_tokens", "Tokens of prompts")
        self._reused_tokens = counter("reused_tokens", "Tokens of prompts that were not read again")
        self._new_tokens = counter("new_tokens", "Tokens that were written")

    def count(self, reply: Reply) -> None:
        self._texts.labels(reply.finish_reason or "abandoned").inc()
        self._prompt_tokens.inc(reply.prompt_tokens)
        self._reused_tokens.inc(reply.reused_tokens)
        self._new_tokens.inc(reply.new_tokens)
