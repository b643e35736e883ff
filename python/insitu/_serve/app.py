"""The routes, behind the test of who may ask."""

from __future__ import annotations

import time
from typing import Any

import prometheus_client
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from insitu._serve.access import Access
from insitu._serve.exchange import Exchange, Service
from insitu._serve.refusals import Refusal
from insitu._serve.requests import Body, ChatBody, TextBody


class _Completions:
    def __init__(self, service: Service, kind: type[Body]) -> None:
        self._service, self._kind = service, kind

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await Exchange(self._service, self._kind, scope, receive, send).run()


async def _refuse(request: Request, error: Any) -> Response:
    if isinstance(error, HTTPException):
        message = f"this server has no {request.method} {request.scope['path'][:80]}"
        error = Refusal(error.status_code, "unknown_url", message)
    response: Response = error.response()
    return response


def _routes(service: Service) -> list[Route]:
    model = {
        "id": service.name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "insitu",
        "max_model_len": service.generator.max_length,
    }

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def metrics(request: Request) -> Response:
        text = prometheus_client.generate_latest(service.metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def models(request: Request) -> Response:
        return JSONResponse({"object": "list", "data": [model]})

    async def one_model(request: Request) -> Response:
        service.check_name(request.path_params["name"])
        return JSONResponse(model)

    return [
        Route("/health", health),
        Route("/metrics", metrics),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", one_model),
        Route("/v1/chat/completions", _Completions(service, ChatBody), methods=["POST"]),
        Route("/v1/completions", _Completions(service, TextBody), methods=["POST"]),
    ]


def new_app(service: Service, access: Access) -> ASGIApp:
    routes = _routes(service)
    paths = {route.path for route in routes}
    router = Starlette(routes=routes, exception_handlers={HTTPException: _refuse, Refusal: _refuse})

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                # A label for each path that a client makes up would grow without bound.
                path = scope["path"] if scope["path"] in paths else "other"
                service.metrics.requests.labels(path, message["status"]).inc()
            await send(message)

        try:
            access.check(scope["path"], Headers(scope=scope))
        except Refusal as refusal:
            await refusal.response()(scope, receive, counting)
        else:
            await router(scope, receive, counting)

    return app
