"""`pixmill web`: builds the FastAPI application and serves it."""

import asyncio
import logging
import secrets
import socket
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from redis import RedisError

from pixmill.app import App
from pixmill.errors import BadRequest, PixmillError, describe_error
from pixmill.runtime.logs import redact
from pixmill.runtime.loops import repeat
from pixmill.search.duplicates import DuplicatesCache
from pixmill.search.searcher import Searcher, text_queries
from pixmill.storage import Missing, Refused
from pixmill.web import facets, guard, pictures, progress, search, work
from pixmill_models.formats import BadImage
from pixmill_models.runtime.errors import ModelError

log = logging.getLogger(__name__)

STATIC = Path(__file__).with_name("static")
# How many thumbnails are made at once. Each holds a whole original in memory.
DECODERS = 2
# The HTTP status of each error type. The first match wins.
STATUSES = {
    BadRequest: 400,
    Missing: 404,
    BadImage: 422,
    Refused: 502,
    PixmillError: 503,
    ModelError: 503,
    RedisError: 503,
}


def run_web(app: App, *, host: str | None, port: int | None) -> None:
    settings = app.settings
    host, port = host or settings.web_host, settings.web_port if port is None else port
    token = settings.web_token or secrets.token_hex(16)
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET
        )
    except OSError as error:
        raise PixmillError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port."
        ) from error
    api = create_api(app, token=token)
    repeat("Getting ready for searches", lambda: _warm_up(api), every=5)
    repeat("Following the progress", api.state.finished.read, every=1)
    name = f"[{host}]" if is_ipv6 else host
    # Browsers send a fragment to no server. A token that was set outlives the process: not logged.
    sign_in = "" if settings.web_token else f"#token={token}"
    log.info("The web page is at http://%s:%d/%s", name, listener.getsockname()[1], sign_in)
    # No access log: the URLs contain queries and keys.
    config = uvicorn.Config(
        api, log_config=None, access_log=False, server_header=False, timeout_graceful_shutdown=3
    )
    uvicorn.Server(config).run([listener])


def create_api(app: App, *, token: str) -> FastAPI:
    # FastAPI's documentation pages are off, as they load their scripts from another host.
    api = FastAPI(title="Pixmill", version=version("pixmill"), docs_url=None, redoc_url=None)
    api.state.app, api.state.searcher = app, Searcher(app)
    api.state.duplicates = DuplicatesCache(api.state.searcher.index, app.index_queue)
    api.state.decoders = asyncio.Semaphore(DECODERS)
    api.state.finished = progress.FinishedCounter(app.ledger)
    api.state.storage_check = progress.StorageCheck(app)
    for module in (search, facets, pictures, work, progress, guard):
        api.include_router(module.router, prefix="/api")
    api.mount("/static", StaticFiles(directory=STATIC))
    api.get("/", include_in_schema=False)(lambda: FileResponse(STATIC / "index.html"))
    api.state.is_warm = False
    for path, check in (("/live", _live), ("/ready", _ready)):
        api.get(path, include_in_schema=False)(check)
    for kind in STATUSES:
        api.add_exception_handler(kind, _explain)
    api.add_exception_handler(RequestValidationError, _explain_invalid)
    api.state.token = token
    api.add_middleware(guard.Guard, token=token)
    return api


def _explain(_: Request, error: Exception) -> JSONResponse:
    status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
    detail = redact(describe_error(error))
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status)


def _explain_invalid(_: Request, error: Exception) -> JSONResponse:
    """Leave out the input, which FastAPI would echo although it may not be valid in JSON."""
    assert isinstance(error, RequestValidationError)
    problems = [{name: one[name] for name in ("type", "loc", "msg")} for one in error.errors()]
    return JSONResponse({"detail": problems}, 422)


async def _live() -> JSONResponse:
    return JSONResponse({"detail": "ok"})


async def _ready(request: Request) -> JSONResponse:
    """It stays ready while Redis or storage is down, so that the page can say so."""
    if request.app.state.is_warm:
        return await _live()
    return JSONResponse({"detail": "Loading the model for searches."}, 503)


def _warm_up(api: FastAPI) -> None:
    """Load the text tower, and download the next one before it takes over."""
    models = api.state.searcher.config().models
    try:
        text_queries(models.search_backbone)
        api.state.is_warm = True
        models.backbone.folder(show_progress=False)
    except ModelError as error:
        raise PixmillError(str(error)) from error
