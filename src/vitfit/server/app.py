"""The routes."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version as package_version
from pathlib import Path
from time import perf_counter
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import FileResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel
from starlette.types import ASGIApp, Receive, Scope, Send

from vitfit.server.access import check_access
from vitfit.server.answers import Answer, Health, Refusal
from vitfit.server.metrics import Metrics
from vitfit.server.uploads import MAX_IMAGES, read_uploads
from vitfit.server.versions import Slot
from vitfit.server.workers import Workers

_PAGE = Path(__file__).with_name("page")
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_REFUSALS = {
    400: f"The form is malformed, or holds more than {MAX_IMAGES} files.",
    401: "The token is missing or wrong.",
    403: "The server has no token, and was not addressed as localhost.",
    408: "The upload stopped before its end.",
    413: "The upload is too large.",
    415: "The body is text, such as a path or a URL.",
    422: "An image cannot be read, or there is none.",
    503: "The queue is full.",
}
# The route reads its own request, so as to refuse it early. FastAPI cannot work these parts out.
_HEATMAP = {"name": "heatmap", "in": "query", "schema": {"type": "boolean", "default": False}}
_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"files": {"type": "array", "items": _BINARY}}}
_PREDICT_BODY = {
    "required": True,
    "content": {"multipart/form-data": {"schema": _FORM}, "image/*": {"schema": _BINARY}},
}


def build_app(slot: Slot, *, token: str | None, queue: int, max_upload: int) -> FastAPI:
    app = FastAPI(
        title="vitfit",
        version=package_version("vitfit"),
        # The stock documentation pages would load scripts from another company's servers.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    metrics = Metrics(slot)
    workers = Workers(metrics, queue)
    secured: dict[str, Any] = {"security": [{"token": []}]} if token else {}

    @app.post(
        "/predict",
        response_model=Answer,
        responses={code: {"model": Refusal, "description": why} for code, why in _REFUSALS.items()},
        openapi_extra={"requestBody": _PREDICT_BODY, "parameters": [_HEATMAP], **secured},
    )
    async def predict(request: Request) -> Response:
        """Classify uploaded images, all with the same version of the model."""
        started_at, status = perf_counter(), 500
        try:
            check_access(request, token)
            heatmap = request.query_params.get("heatmap", "").lower() in ("true", "1")
            with workers.place_in_queue():
                async with read_uploads(request, max_upload) as uploads:
                    metrics.seconds["upload"].observe(perf_counter() - started_at)
                    version = slot.version
                    answers = await workers.answer(version, uploads, heatmap=heatmap)
            metrics.seconds["total"].observe(perf_counter() - started_at)
            status = 200
            return _json(Answer(version=version.name, digest=version.digest, predictions=answers))
        except HTTPException as refusal:
            status = refusal.status_code
            return await http_exception_handler(request, refusal)
        finally:
            metrics.requests.labels(status).inc()

    @app.get("/health", response_model=Health)
    async def health(request: Request) -> Response:
        """200 whenever the server can answer. It needs no token, so that probes can use it."""
        version, problem = slot.version, slot.problem
        state = Health(status="ok" if problem is None else "stale")
        try:
            check_access(request, token)
        except HTTPException:
            return _json(state)
        contract = version.alone.contract
        state.problem, state.version, state.digest = problem, version.name, version.digest
        state.size, state.labels, state.engine = (
            contract.size,
            contract.labels,
            version.alone.session.engine,
        )
        return _json(state)

    @app.get("/metrics", response_class=Response, openapi_extra=secured)
    async def prometheus(request: Request) -> Response:
        """Counts, and latency by stage, in Prometheus's text format."""
        check_access(request, token)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    app.add_middleware(_Shortcut, predict=predict)
    _add_page_file(app, "/", "index.html", "text/html")
    _add_page_file(app, "/page.css", "page.css", "text/css")
    _add_page_file(app, "/page.js", "page.js", "text/javascript")
    if token:
        schemes = {"token": {"type": "http", "scheme": "bearer"}}
        app.openapi()["components"]["securitySchemes"] = schemes
    return app


class _Shortcut:
    """Calls `predict` directly. FastAPI's way there costs a few percent of a small model's time."""

    def __init__(self, app: ASGIApp, predict: Callable[[Request], Awaitable[Response]]) -> None:
        self._app = app
        self._predict = predict

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        wanted = scope.get("method") == "POST" and scope["path"] == "/predict"
        respond = await self._predict(Request(scope, receive)) if wanted else self._app
        await respond(scope, receive, send)


def _add_page_file(app: FastAPI, route: str, name: str, media_type: str) -> None:
    @app.get(route, include_in_schema=False)
    async def page_file() -> Response:
        return FileResponse(_PAGE / name, media_type=media_type, headers=_PAGE_HEADERS)


def _json(document: BaseModel) -> Response:
    return Response(document.model_dump_json(exclude_none=True), media_type="application/json")
