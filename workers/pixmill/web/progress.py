"""Routes for the fleet's progress, and for pausing it."""

import asyncio
import threading
import time
from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from pixmill.app import App
from pixmill.errors import PixmillError
from pixmill.runtime.logs import redact
from pixmill.stages import Stage
from pixmill.state.entries import State
from pixmill.state.ledger import PAGE, Ledger
from pixmill.status import Status, read_status
from pixmill.storage.keys import MAX_KEY_BYTES
from pixmill.web.parts import TheApp

router = APIRouter(tags=["work"])

# Storage is checked at most this often, and counts as hung once a check has taken as long.
CHECK_SECONDS = 5
# How long a request for the status waits for a check.
PATIENCE_SECONDS = 0.25


class Progress(Status):
    max_upload_bytes: int
    # Images finished since this server last saw none pending.
    finished: int
    # Why storage cannot be used just now.
    storage_error: str | None


class Paused(BaseModel):
    paused: bool


class Keys(BaseModel, extra="forbid"):
    keys: list[Annotated[str, Field(max_length=MAX_KEY_BYTES)]] = Field(max_length=PAGE)


class ImageState(BaseModel):
    state: State
    stage: Stage


class FinishedCounter:
    """Counts the images finished since none was pending. It must be read every second or so."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._before: int | None = None
        self._lock = threading.Lock()

    def read(self) -> int:
        counts = self._ledger.counts()
        pending = sum(n for (state, _), n in counts.items() if state in (State.WAITING, State.HELD))
        settled = counts.total() - pending
        with self._lock:
            # A reprocess or a retry makes finished images pending again, so `settled` may fall.
            is_start = self._before is None or not pending
            self._before = settled if is_start else min(self._before or 0, settled)
            return settled - self._before


class StorageCheck:
    """Asks storage in the background, so that the status comes at once even while it hangs."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._lock = threading.Lock()
        self._thread = threading.Thread()
        self._started = -float("inf")
        self._error: str | None = None

    def error(self) -> str | None:
        with self._lock:
            is_due = self._error or time.monotonic() - self._started > CHECK_SECONDS
            if is_due and not self._thread.is_alive():
                self._thread = threading.Thread(target=self._check, daemon=True)
                self._started = time.monotonic()
                self._thread.start()
            thread, started = self._thread, self._started
        thread.join(started + PATIENCE_SECONDS - time.monotonic())
        is_hung = thread.is_alive() and time.monotonic() - started > CHECK_SECONDS
        return self._error or ("Storage is not answering." if is_hung else None)

    def _check(self) -> None:
        try:
            self._app.images.now()
            self._app.results.now()
            self._error = None
        except PixmillError as error:
            self._error = redact(str(error))


@router.get("/status")
async def status(app: TheApp, request: Request) -> Progress:
    """Counts, rate and time left, as `pixmill status --json` gives them."""

    def read() -> Progress:
        return Progress(
            **dict(read_status(app)),
            max_upload_bytes=app.settings.max_upload_bytes,
            finished=request.app.state.finished.read(),
            storage_error=request.app.state.storage_check.error(),
        )

    # Not in FastAPI's threads, which may all be waiting for storage.
    return await asyncio.to_thread(read)


@router.post("/states")
def states(app: TheApp, which: Keys) -> dict[str, ImageState]:
    """How far each of these images has got. One that Pixmill does not know is left out."""
    keys = list(filter(app.config().intake.covers, which.keys))
    entries = filter(None, app.ledger.entries(keys))
    return {entry.key: ImageState(state=entry.state, stage=entry.stage) for entry in entries}


@router.post("/pause")
def pause(app: TheApp) -> Paused:
    """Start no more batches. Running ones finish, and new uploads are still queued."""
    return _set_paused(app, paused=True)


@router.post("/resume")
def resume(app: TheApp) -> Paused:
    """Continue after a pause."""
    return _set_paused(app, paused=False)


def _set_paused(app: App, *, paused: bool) -> Paused:
    app.configure(lambda config: config.with_intake(paused=paused))
    return Paused(paused=paused)
