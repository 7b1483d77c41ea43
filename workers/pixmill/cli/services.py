"""The deployable processes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from pixmill.cli.connection import Captions, Words, limit_blas_threads, open_app, set_choices
from pixmill.errors import PixmillError
from pixmill.runtime.logs import start_logging
from pixmill.stages import Queue
from pixmill_models.runtime.errors import ModelError

if TYPE_CHECKING:
    from pixmill.app import App

log = logging.getLogger(__name__)


def dispatcher(captions: Captions = None, words: Words = None) -> None:
    """Read bucket events, list the bucket now and then, and tell workers when a batch is ready."""
    from pixmill.dispatcher.main import run_dispatcher

    set_choices(captions=captions, words=words)
    with _service() as app:
        run_dispatcher(app)


def worker(
    queues: Annotated[
        str, typer.Option("--queues", "-Q", help="The queues to serve, joined by commas.")
    ] = ",".join(Queue),
) -> None:
    """Take batches, run the models, write records, and maintain the search index."""
    from pixmill.worker.main import run_worker

    names = {name.strip().lower() for name in queues.split(",")}
    if unknown := names - set(Queue):
        raise PixmillError(f"There is no queue '{min(unknown)}'. Choose from {', '.join(Queue)}.")
    with _service() as app:
        run_worker(app, [queue for queue in Queue if queue in names])


def web(
    host: Annotated[
        str | None,
        typer.Option(help="The address to listen on. Off loopback, put a proxy with TLS in front."),
    ] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535)] = None,
) -> None:
    """Serve the web page and the HTTP API."""
    limit_blas_threads()
    from pixmill.web.server import run_web

    with _service() as app:
        run_web(app, host=host, port=port)


@contextmanager
def _service() -> Iterator["App"]:
    """In a JSON log, the error that ends the process is JSON too."""
    from pixmill.settings import read_settings

    settings = read_settings()
    start_logging(settings.log_format)
    try:
        yield open_app()
    except (PixmillError, ModelError) as error:
        if settings.log_format != "json":
            raise
        log.critical("%s", error)
        raise typer.Exit(1) from None
