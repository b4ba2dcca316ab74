"""Metrics for Prometheus, and a log of requests. Neither holds an id, an address or any text of a request."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPMethod
from typing import TextIO

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedsocial.serving.served import Following

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self, served: Following) -> None:
        self.registry = CollectorRegistry()
        ours = {"namespace": "fedsocial", "registry": self.registry}
        ProcessCollector(registry=self.registry)
        self.requests = Counter("requests", "Requests answered.", ["method", "route", "status"], **ours)  # type: ignore[arg-type]
        self.seconds = Histogram("request_seconds", "Time to answer.", ["route"], buckets=_SECONDS, **ours)  # type: ignore[arg-type]
        self.events = Counter("events", "Events stored.", **ours)  # type: ignore[arg-type]
        gauges = {
            "users": ("Users in the served model.", lambda: len(served().users)),
            "waiting_events": ("Events that the model hasn't taken in.", lambda: served().run.waiting.count),
            "model_loaded_seconds": ("When the served model was loaded, in Unix time.", lambda: served.loaded_at),
            "healthy": ("Whether /health says ok.", lambda: served.problem() is None),
        }
        for name, (meaning, value) in gauges.items():
            Gauge(name, meaning, **ours).set_function(value)  # type: ignore[arg-type]


@dataclass
class Monitor:
    app: ASGIApp
    metrics: Metrics
    routes: frozenset[str]
    request_log: TextIO | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 500

        async def send_noted(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, send_noted)
        finally:
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            self._note(
                method, scope["path"] if scope["path"] in self.routes else "other", status, time.perf_counter() - began
            )

    def _note(self, method: str, route: str, status: int, seconds: float) -> None:
        self.metrics.requests.labels(method, route, status).inc()
        self.metrics.seconds.labels(route).observe(seconds)
        if self.request_log is not None:
            when = datetime.now(UTC).isoformat(timespec="milliseconds")
            line = {"time": when, "method": method, "route": route, "status": status, "ms": round(1000 * seconds, 2)}
            with suppress(OSError):  # a full disk is no reason to fail a request
                self.request_log.write(json.dumps(line) + "\n")
