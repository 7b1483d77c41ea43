"""Thumbnails, made on first request and then cached in the results bucket."""

import hashlib
import io
from collections.abc import Container
from contextlib import suppress
from enum import StrEnum

from PIL import Image

from pixmill.results.records import Record, Records
from pixmill.storage import Bucket, Conflict, Missing
from pixmill_models.decoding import Picture, decode

QUALITY = 82


class Size(StrEnum):
    SMALL = "small"
    LARGE = "large"


LONGEST_SIDE = {Size.SMALL: 480, Size.LARGE: 1600}


class Thumbnails:
    def __init__(self, images: Bucket, results: Bucket) -> None:
        self._images = images
        self._results = results
        self._prefix = f"thumbnails/{images.name}/"

    def cached(self, record: Record, size: Size) -> bytes | None:
        try:
            return self._results.read(self._name(record.source.key, record.source.etag, size))[1]
        except Missing:
            return None

    def get(self, record: Record, size: Size, *, records: Records, max_pixels: int) -> bytes:
        """A JPEG of the version that `record` describes: upright, sRGB, and with no metadata."""
        if jpeg := self.cached(record, size):
            return jpeg
        source = record.source
        jpeg = _shrunk(self._picture(record, size, max_pixels), LONGEST_SIDE[size])
        with suppress(Conflict):
            name = self._name(source.key, source.etag, size)
            self._results.write(name, jpeg, replacing=None, content_type="image/jpeg")
        # The index may have dropped this version's thumbnails while it was being made.
        latest = records.read(source.key).record
        if latest is None or latest.source.etag != source.etag:
            self.drop(source.key, source.etag)
        return jpeg

    def drop(self, key: str, etag: str) -> None:
        for size in Size:
            self._results.delete(self._name(key, etag, size))

    def keep_only(self, stems: Container[str]) -> None:
        for page in self._results.pages(self._prefix):
            for version in page:
                if version.key.rpartition("-")[0] not in stems:
                    self._results.delete(version.key)

    def stem(self, key: str, etag: str) -> str:
        return self._prefix + hashlib.sha256(f"{etag} {key}".encode()).hexdigest()[:32]

    def _name(self, key: str, etag: str, size: Size) -> str:
        return f"{self.stem(key, etag)}-{size}.jpg"

    def _picture(self, record: Record, size: Size, max_pixels: int) -> Picture:
        # Decode only what a worker has decoded without crashing.
        if record.image is None:
            raise Missing(f"'{record.source.key}' could not be read as an image.")
        with self._images.open(record.source.key) as (version, body):
            if version.etag != record.source.etag:
                raise Missing(f"'{version.key}' has changed, and is waiting for a worker.")
            data = body.read()
        pixels = record.image.width * record.image.height
        most = max(pixels, max_pixels)
        return decode(data, side=LONGEST_SIDE[size], max_pixels=most)


def _shrunk(picture: Picture, longest: int) -> bytes:
    scale = min(1, longest / max(picture.width, picture.height))
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    file = io.BytesIO()
    picture.pixels.resize(size, Image.Resampling.LANCZOS).save(file, "JPEG", quality=QUALITY)
    return file.getvalue()
