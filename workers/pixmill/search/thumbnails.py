"""Thumbnails, made when they are first asked for and then kept in the results bucket."""

import hashlib
import io
from collections.abc import Container
from contextlib import suppress
from enum import StrEnum

from PIL import Image

from pixmill.app import App
from pixmill.results.records import Record
from pixmill.storage import Conflict, Missing
from pixmill_models.decoding import Picture, decode

QUALITY = 82


class Size(StrEnum):
    SMALL = "small"
    LARGE = "large"


LONGEST_SIDE = {Size.SMALL: 480, Size.LARGE: 1600}


class Thumbnails:
    def __init__(self, app: App) -> None:
        self._app = app
        self._prefix = f"thumbnails/{app.images.name}/"

    def kept(self, record: Record, size: Size) -> bytes | None:
        try:
            return self._app.results.read(self._name(record.source.key, record.source.etag, size))[
                1
            ]
        except Missing:
            return None

    def get(self, record: Record, size: Size) -> bytes:
        """A JPEG of the version that `record` describes: upright, sRGB, and with no metadata."""
        if jpeg := self.kept(record, size):
            return jpeg
        source = record.source
        jpeg = _shrunk(self._picture(record, size), LONGEST_SIDE[size])
        with suppress(Conflict):
            name = self._name(source.key, source.etag, size)
            self._app.results.write(name, jpeg, replacing=None, content_type="image/jpeg")
        # The index may have dropped this version's thumbnails while it was being made.
        latest = self._app.records.read(source.key).record
        if latest is None or latest.source.etag != source.etag:
            self.drop(source.key, source.etag)
        return jpeg

    def drop(self, key: str, etag: str) -> None:
        for size in Size:
            self._app.results.delete(self._name(key, etag, size))

    def keep_only(self, stems: Container[str]) -> None:
        for page in self._app.results.pages(self._prefix):
            for version in page:
                if version.key.rpartition("-")[0] not in stems:
                    self._app.results.delete(version.key)

    def stem(self, key: str, etag: str) -> str:
        return self._prefix + hashlib.sha256(f"{etag} {key}".encode()).hexdigest()[:32]

    def _name(self, key: str, etag: str, size: Size) -> str:
        return f"{self.stem(key, etag)}-{size}.jpg"

    def _picture(self, record: Record, size: Size) -> Picture:
        # Only what a worker has decoded, and lived, is decoded here.
        if record.image is None:
            raise Missing(f"'{record.source.key}' could not be read as an image.")
        with self._app.images.open(record.source.key) as (version, body):
            if version.etag != record.source.etag:
                raise Missing(f"'{version.key}' has changed, and is waiting for a worker.")
            data = body.read()
        pixels = record.image.width * record.image.height
        most = max(pixels, self._app.settings.max_pixels)
        return decode(data, side=LONGEST_SIDE[size], max_pixels=most)


def _shrunk(picture: Picture, longest: int) -> bytes:
    scale = min(1, longest / max(picture.width, picture.height))
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    file = io.BytesIO()
    picture.pixels.resize(size, Image.Resampling.LANCZOS).save(file, "JPEG", quality=QUALITY)
    return file.getvalue()
