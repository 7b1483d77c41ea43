"""Pause, resume, cancel and limit. Each is stored in the results bucket, so it outlives Redis."""

import math
from contextlib import suppress
from typing import Annotated

import typer

from pixmill.cli.connection import open_app
from pixmill.cli.output import AsJson, count, report
from pixmill.errors import PixmillError


def pause(as_json: AsJson = False) -> None:
    """Start no more batches. Running ones finish, and new uploads are still queued."""
    open_app().configure(lambda config: config.with_intake(paused=True))
    report({"paused": True}, "Paused. Run `pixmill resume` to continue.", as_json=as_json)


def resume(as_json: AsJson = False) -> None:
    """Continue after a pause."""
    open_app().configure(lambda config: config.with_intake(paused=False))
    report({"paused": False}, "Resumed.", as_json=as_json)


def cancel(as_json: AsJson = False) -> None:
    """Drop all unfinished work. Records stay, and new uploads are still processed."""
    from pixmill.ingest import intake

    app = open_app()
    cancelled = intake.cancel(app.images, app.ledger, app.configure)
    line = f"Cancelled {count(cancelled, 'image')}. `pixmill scan` queues them again."
    report({"cancelled": cancelled}, line, as_json=as_json)


def limit(
    rate: Annotated[str, typer.Argument(help="Images a second for each stage, or 'off'.")],
    as_json: AsJson = False,
) -> None:
    """Limit how fast the whole fleet works."""
    chosen = None if rate.lower() == "off" else _positive(rate)
    open_app().configure(lambda config: config.with_intake(rate=chosen))
    line = f"At most {chosen:g} images a second." if chosen else "No limit."
    report({"rate_limit": chosen}, line, as_json=as_json)


def _positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise PixmillError(f"A rate is a number above 0, or 'off', not '{text}'.")
