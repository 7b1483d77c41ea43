"""Downloading images, and no more than the first bytes of anything else."""

import hashlib
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence

from pixmill.pipeline.batch import Batch, Item
from pixmill.pipeline.failures import NotAnImage
from pixmill.results.records import Superseded
from pixmill.storage import Refused, Version, read_body
from pixmill_models.formats import (
    HEAD_BYTES,
    BadImage,
    named_like_image,
    named_like_other_file,
    screen,
)

# Once a batch holds this many bytes, they are decoded before more are asked for.
GROUP_BYTES = 16 * 2**20
# A larger file is downloaded and decoded by itself. A process holds one giant file at a time.
SMALL_BYTES, GIANT_BYTES = 16 * 2**20, 32 * 2**20
_giant_file = threading.Lock()

Files = dict[Item, memoryview]


def fetch(batch: Batch, items: Sequence[Item]) -> Iterator[Files]:
    """Yields groups of downloaded images. A batch that proves slow leaves the rest untried."""
    until, waiting, large = batch.deadline(), deque(items), deque[Item]()
    # One image is always tried, however late it is, so that every batch makes progress.
    may_go_on, has_tried = True, False
    while waiting and may_go_on:
        files, may_go_on = _fetch_group(batch, waiting, large, until)
        has_tried = has_tried or bool(files)
        yield _hashed(files)
        files.clear()
    for item in large:
        if batch.is_lost or (has_tried and time.monotonic() > until):
            return
        is_giant = item.version and item.version.size > GIANT_BYTES
        if is_giant and not _giant_file.acquire(timeout=batch.settings.time_limit / 10):
            return
        try:
            yield _hashed(files := _fetch_large(batch, item))
            files.clear()
        finally:
            if is_giant:
                _giant_file.release()
        has_tried = True


def _fetch_group(
    batch: Batch, waiting: deque[Item], large: deque[Item], until: float
) -> tuple[Files, bool]:
    files: Files = {}
    size, settings = 0, batch.settings

    def while_there_is_room() -> Iterator[Item]:
        while waiting and size < GROUP_BYTES:
            yield waiting.popleft()

    async def download(item: Item) -> None:
        nonlocal size
        started = time.perf_counter()
        if not named_like_image(item.key):
            await _screen_start(batch, item)
        version, data = await batch.images.read_async(
            item.key, most=min(SMALL_BYTES, settings.max_bytes), seconds=settings.time_limit / 2
        )
        _note_version(item, version)
        if data is None:
            return large.append(item)
        size += len(data)
        batch.metrics.steps["fetch"].observe(time.perf_counter() - started)
        _require_image(item.key, bytes(data[:HEAD_BYTES]))
        files[item] = data
        return None

    may_go_on = batch.request(download, while_there_is_room(), until=until, at_once=batch.downloads)
    batch.metrics.read_bytes.inc(size)
    return files, may_go_on


def _fetch_large(batch: Batch, item: Item) -> Files:
    settings = batch.settings
    try:
        with batch.metrics.steps["fetch"].time(), batch.images.open(item.key) as (version, body):
            _note_version(item, version)
            _require_image(item.key, start := body.read(HEAD_BYTES))
            if version.size > settings.max_bytes:
                limit = f"PIXMILL_MAX_BYTES is {settings.max_bytes:,}"
                raise BadImage(
                    "too_many_bytes", f"The file has {version.size:,} bytes, and {limit}."
                )
            # Slow storage must end in a postponement, before the time limit can blame the image.
            data = read_body(body, seconds=settings.time_limit / 2, start=start)
    except Exception as error:
        item.fail(error)
        return {}
    batch.metrics.read_bytes.inc(len(data))
    return {item: data}


async def _screen_start(batch: Batch, item: Item) -> None:
    try:
        version, start = await batch.images.read_start_async(item.key, HEAD_BYTES)
    except Refused:
        if not named_like_other_file(item.key):
            raise
        version, start = await batch.images.version_async(item.key), b""
    _note_version(item, version)
    batch.metrics.read_bytes.inc(len(start))
    _require_image(item.key, start)


def _note_version(item: Item, version: Version) -> None:
    """A plan that builds on a record is good only for the version in that record."""
    item.version = version
    if item.record and item.record.source.etag != version.etag:
        raise Superseded(f"{item.key} has changed.")


def _require_image(key: str, start: bytes) -> None:
    if not screen(key, start):
        raise NotAnImage


def _hashed(files: Files) -> Files:
    for item, data in files.items():
        # A later stage has the digest of these very bytes in its record.
        known = item.record.source.sha256 if item.record else None
        item.sha256 = known or hashlib.sha256(data).hexdigest()
    return files
