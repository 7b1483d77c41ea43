"""Routes for uploads, failures and retries."""

from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from pixmill.app import App
from pixmill.errors import BadRequest
from pixmill.ingest import intake
from pixmill.ingest.files import LocalFile
from pixmill.ingest.upload import damaged_version, is_damage
from pixmill.ingest.upload import upload as send
from pixmill.storage.keys import is_plain
from pixmill.web.parts import Key, Limit, Offset, TheApp
from pixmill_models.decoding import decode
from pixmill_models.formats import HEAD_BYTES, BadImage, screen

router = APIRouter(tags=["work"])

RAW_BODY = {
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
}


class Uploaded(BaseModel):
    # Differs from the requested key if a different file already had that.
    key: str
    action: Literal["uploaded", "replaced", "unchanged"]


class Failed(BaseModel):
    key: str
    stage: str
    code: str
    message: str
    # Whether the file itself is damaged, so that a good copy may replace it.
    damaged: bool


class Failures(BaseModel):
    failures: list[Failed]
    # Across all pages.
    total: int


class Retry(BaseModel, extra="forbid"):
    # None for all that have failed.
    keys: list[str] | None = None


class Queued(BaseModel):
    queued: int


@router.get("/failures")
def failures(app: TheApp, limit: Limit = 100, offset: Offset = 0) -> Failures:
    """What failed and why, by key."""
    covers = app.config().intake.covers
    found = {key: one for key, one in app.ledger.failures().items() if covers(key)}
    page = sorted(found)[offset : offset + limit]
    failed = [Failed(key=key, **dict(found[key]), damaged=is_damage(found[key])) for key in page]
    return Failures(failures=failed, total=len(found))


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
async def upload(
    app: TheApp,
    request: Request,
    key: Key,
    replace: Annotated[bool, Query(description="Replace the damaged file at the key.")] = False,
) -> Uploaded:
    """Upload the request's body. No image is replaced: a different file gets another key."""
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
        local = LocalFile(path=Path(file.name), key=key)
        return await run_in_threadpool(_store, app, local, replace=replace)


def _store(app: App, file: LocalFile, *, replace: bool) -> Uploaded:
    if not app.config().intake.covers(file.key):
        raise BadRequest("PIXMILL_INCLUDE or PIXMILL_EXCLUDE excludes that key.")
    _require_image(file)
    if replace:
        if not damaged_version(app.ledger, file.key):
            raise HTTPException(409, "Only a file that has failed as damaged can be replaced.")
        _require_whole(file, max_pixels=app.settings.max_pixels)
    (sent,) = send(app.images, app.ledger, app.configure(), [file], replace_damaged=replace)
    if sent.action == "failed":
        raise HTTPException(502, str(sent.error).replace(str(file.path), file.key))
    return Uploaded(key=sent.key, action=sent.action)


def _require_whole(file: LocalFile, *, max_pixels: int) -> None:
    """The damaged file may be the only copy, so only a sound one may take its place."""
    try:
        problem = decode(file.path.read_bytes(), side=64, max_pixels=max_pixels).warning
    except BadImage as error:
        problem = str(error)
    if problem:
        raise HTTPException(422, f"Nothing was replaced, as that is not a good copy: {problem}.")


def _require_image(file: LocalFile) -> None:
    """Go by the bytes, whatever the name: the page cannot delete what it has stored."""
    with file.path.open("rb") as content:
        head = content.read(HEAD_BYTES)
    try:
        if not screen(file.key, head):
            raise HTTPException(415, "That is not an image.")
    except BadImage as error:
        raise HTTPException(415, f"That is not an image that Pixmill reads: {error}.") from None
