"""Routes for one image: its record, its thumbnails and its file."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from pixmill.results.records import Record
from pixmill.search.thumbnails import Size, Thumbnails
from pixmill.storage import Missing
from pixmill.web.parts import Key, TheApp

router = APIRouter(tags=["one image"])

# How long a browser may go on showing the thumbnail of an image that has been deleted.
BROWSER_SECONDS = 3600
BYTES = "application/octet-stream"


@router.get("/record", response_model=None, responses={200: {"model": Record}})
def record(app: TheApp, key: Key) -> dict[str, Any]:
    """The image's record, as the results bucket holds it."""
    return app.records.existing(key).as_json()


@router.get("/thumbnail", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
async def thumbnail(
    app: TheApp,
    request: Request,
    key: Key,
    size: Size = Size.SMALL,
    etag: Annotated[str, Query(description="The image's ETag, to let a browser cache.")] = "",
) -> Response:
    """An upright JPEG with no metadata, of up to 480 or 1,600 pixels a side."""
    found, thumbnails = (
        await run_in_threadpool(app.records.existing, key),
        Thumbnails(app.images, app.results),
    )
    if not (jpeg := await run_in_threadpool(thumbnails.cached, found, size)):
        # Waiting here holds no thread, and by the end of it the user has often scrolled past.
        async with request.app.state.decoders:
            if await request.is_disconnected():
                return Response(status_code=204)
            jpeg = await run_in_threadpool(
                thumbnails.get, found, size, records=app.records, max_pixels=app.settings.max_pixels
            )
    caching = {"Cache-Control": f"private, max-age={BROWSER_SECONDS}"}
    return Response(
        jpeg, media_type="image/jpeg", headers=caching if etag == found.source.etag else {}
    )


@router.get("/original", response_class=Response, responses={200: {"content": {BYTES: {}}}})
def original(app: TheApp, key: Key) -> Response:
    """The file itself, as a download. Only the version that has a record is served."""
    source, opened = app.records.existing(key).source, ExitStack()
    version, body = opened.enter_context(app.images.open(key))
    if version.etag != source.etag:
        opened.close()
        raise Missing(f"'{key}' has changed, and is waiting for a worker.")

    def chunks() -> Iterator[bytes]:
        with opened:
            yield from iter(lambda: body.read(2**18), b"")

    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(key.rpartition('/')[2])}",
        "Content-Length": str(version.size),
    }
    return StreamingResponse(chunks(), media_type=BYTES, headers=headers)
