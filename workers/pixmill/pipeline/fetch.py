"""Downloading an image, and no more than the first bytes of anything else."""

import io
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from pixmill.app import App
from pixmill.errors import Unavailable
from pixmill.pipeline.metrics import READ_BYTES, STEP_SECONDS
from pixmill.stages import Stage
from pixmill.storage import Body, Refused, Version
from pixmill_models.formats import (
    HEAD_BYTES,
    BadImage,
    named_like_image,
    named_like_other_file,
    screen,
)

# A process holds one file of this size at a time.
LARGE_BYTES = 32 * 2**20
CHUNK_BYTES = 2**18
_large_file_lock = threading.Lock()


class NotAnImage(Exception):
    """The object is not an image, and is not named like one."""


@contextmanager
def fetched(app: App, stage: Stage, key: str, saw: Callable[[Version], None]) -> Iterator[bytes]:
    """The image's bytes. `saw` is told each version that is met, the last being theirs."""

    def read(body: Body, most: int) -> bytes:
        # Slow storage must end in a postponement, before the time limit can blame the image.
        deadline = time.monotonic() + app.settings.time_limit / 2
        data = io.BytesIO()
        while data.tell() < most and (chunk := body.read(min(CHUNK_BYTES, most - data.tell()))):
            READ_BYTES.labels(stage).inc(data.write(chunk))
            if data.tell() < most and time.monotonic() > deadline:
                raise Unavailable("The download took over half of PIXMILL_TIME_LIMIT.")
        return data.getvalue()

    def screen_head() -> None:
        saw(version := app.images.version(key))
        head = b""
        if version.size:
            try:
                with app.images.open(key, first=HEAD_BYTES) as (version, body):
                    saw(version)
                    head = read(body, HEAD_BYTES)
            except Refused:
                if not named_like_other_file(key):
                    raise
        _require_image(key, head)

    def read_up_to(limit: int) -> bytes | None:
        with app.images.open(key) as (version, body):
            saw(version)
            if version.size <= limit:
                return read(body, limit + 1)
            _require_image(key, read(body, HEAD_BYTES))
            _require_within_limit(version, app.settings.max_bytes)
            return None

    with ExitStack() as turn:
        with STEP_SECONDS.labels(stage, "fetch").time():
            if not named_like_image(key):
                screen_head()
            data = read_up_to(min(LARGE_BYTES, app.settings.max_bytes))
            if data is None:
                turn.enter_context(_large_file_lock)
                data = read_up_to(app.settings.max_bytes) or b""
        _require_image(key, data[:HEAD_BYTES])
        yield data


def _require_image(key: str, head: bytes) -> None:
    if not screen(key, head):
        raise NotAnImage


def _require_within_limit(version: Version, max_bytes: int) -> None:
    if version.size > max_bytes:
        raise BadImage(
            "too_many_bytes",
            f"The file has {version.size:,} bytes, and PIXMILL_MAX_BYTES is {max_bytes:,}.",
        )
