"""Routes for uploads, status, failures and retries."""

from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Literal

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from pixmill.app import App
from pixmill.errors import BadRequest
from pixmill.ingest import intake
from pixmill.ingest.files import LocalFile, is_image
from pixmill.ingest.upload import upload as send
from pixmill.status import Status, read_status
from pixmill.storage.keys import is_plain
from pixmill.web.parts import Key, Limit, Offset, TheApp

router = APIRouter(tags=["work"])

RAW_BODY = {
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
}


class Progress(Status):
    max_upload_bytes: int


class Uploaded(BaseModel):
    # Differs from the requested key if a different file already had that.
    key: str
    action: Literal["uploaded", "unchanged"]


class Failed(BaseModel):
    key: str
    stage: str
    code: str
    message: str


class Failures(BaseModel):
    failures: list[Failed]
    # Across all pages.
    total: int


class Retry(BaseModel, extra="forbid"):
    # None for all that have failed.
    keys: list[str] | None = None


class Queued(BaseModel):
    queued: int


@router.get("/status")
def status(app: TheApp) -> Progress:
    """Counts, rate and time left, as `pixmill status --json` gives them."""
    return Progress(**dict(read_status(app)), max_upload_bytes=app.settings.max_upload_bytes)


@router.get("/failures")
def failures(app: TheApp, limit: Limit = 100, offset: Offset = 0) -> Failures:
    """What failed and why, by key."""
    found = app.ledger.failures()
    page = sorted(found)[offset : offset + limit]
    return Failures(
        failures=[Failed(key=key, **dict(found[key])) for key in page], total=len(found)
    )


@router.post("/retry")
def retry(app: TheApp, which: Retry) -> Queued:
    """Try failed images again."""
    is_none = which.keys == []
    return Queued(
        queued=0
        if is_none
        else intake.retry(app.ledger, keys=which.keys or [], prefix="", code=None)
    )


@router.post("/images", openapi_extra={"requestBody": RAW_BODY})
async def upload(app: TheApp, request: Request, key: Key) -> Uploaded:
    """Upload the request's body. Nothing is replaced: a different file gets another key."""
    limit = app.settings.max_upload_bytes
    too_large = HTTPException(
        413, f"The file is over PIXMILL_MAX_UPLOAD_BYTES, which is {limit:,}."
    )
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    if not is_plain(key):
        raise BadRequest("That name is too long, or has a control character or an empty part.")
    with NamedTemporaryFile(prefix="pixmill-upload-") as file:
        try:
            async for chunk in request.stream():
                if file.tell() + len(chunk) > limit:
                    raise too_large
                file.write(chunk)
        except ClientDisconnect:
            raise BadRequest("The upload was cut short.") from None
        file.flush()
        return await run_in_threadpool(_store, app, LocalFile(path=Path(file.name), key=key))


def _store(app: App, file: LocalFile) -> Uploaded:
    if not (app.ledger.config() or app.configure()).intake.covers(file.key):
        raise BadRequest("PIXMILL_INCLUDE or PIXMILL_EXCLUDE excludes that key.")
    if not is_image(file.path, name=file.key):
        raise HTTPException(415, "That is not an image.")
    (sent,) = send(app.images, app.ledger, app.configure(), [file])
    if sent.error:
        raise HTTPException(502, sent.error.replace(str(file.path), file.key))
    return Uploaded(key=sent.key, action="unchanged" if sent.action == "unchanged" else "uploaded")
