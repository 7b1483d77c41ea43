"""The record: what is known of one version of one image. docs/record.md describes it."""

import asyncio
import base64
import logging
import math
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from pixmill.errors import PixmillError, Unavailable
from pixmill.results.widths import Widths
from pixmill.storage import Bucket, Conflict, Missing, RefusalCode, Refused, Version, WaitOut
from pixmill.storage.concurrency import run
from pixmill.storage.keys import hashed_prefix, image_key, mirrored_prefix, record_key
from pixmill_models.formats import BadImageCode

log = logging.getLogger(__name__)

FORMAT = 1
CRASHED = "crashed"
# Every code that this release gives a failure.
ERROR_CODES: list[str] = sorted({*get_args(BadImageCode), *get_args(RefusalCode), CRASHED})

# Far more than rounding to float16 can change the length of a unit vector.
LENGTH_TOLERANCE = 0.05
Side = Annotated[int, Field(ge=1, lt=2**31)]


class Part(BaseModel):
    # Fields that a later release adds survive a merge by this one.
    model_config = ConfigDict(frozen=True, extra="allow", ser_json_inf_nan="constants")


class Versioned(BaseModel):
    """The one field that every stored document has, in every release."""

    format: int

    @classmethod
    def require(cls, body: bytes, *, most: int, name: str) -> None:
        if cls.model_validate_json(body).format > most:
            raise Unavailable(f"{name} was written by a newer Pixmill. Upgrade this one.")


class Source(Part):
    bucket: str
    key: str
    etag: str
    bytes: int = Field(ge=0, lt=2**63)
    # None if the image failed before it was read whole.
    sha256: str | None = None
    # When it was written to the bucket, as in "2024-07-12T16:03:11Z".
    modified: str | None = None


class ImageFacts(Part):
    format: str
    width: Side
    height: Side
    taken_at: str | None
    # What is wrong with a file that could be read all the same.
    warning: str | None = Field(None, exclude_if=lambda warning: warning is None)
    # Both are absent until the image is analyzed by a release that measures them.
    sharpness: FiniteFloat | None = Field(None, exclude_if=lambda sharpness: sharpness is None)
    blank: bool | None = Field(None, exclude_if=lambda blank: blank is None)


class Embedding(Part):
    model: str
    # Base64 of little-endian float16.
    vector: str
    # The vectors of a very long image's parts, in order. `vector` is then pooled from them.
    parts: list[str] | None = Field(None, exclude_if=lambda parts: parts is None)


class Tag(Part):
    label: str
    score: FiniteFloat


class Tags(Part):
    model: str
    items: list[Tag]


class Caption(Part):
    model: str
    text: str


class Failure(Part):
    stage: str
    code: str
    message: str
    # Those that may be to blame. The image is tried again once one of them is out of use.
    models: list[str] = Field(default_factory=list)


class Record(Part):
    format: int = FORMAT
    source: Source
    image: ImageFacts | None = None
    # Base64 of a miniature, by which copies are found.
    fingerprint: str | None = None
    embeddings: list[Embedding] | None = None
    tags: Tags | None = None
    caption: Caption | None = None
    # The last caption of each other model, so that switching back to one costs nothing.
    replaced_captions: list[Caption] | None = None
    error: Failure | None = None
    # Set while the image is gone, and its deletion is held back.
    missing: bool | None = None

    def check(self, widths: Mapping[str, int]) -> None:
        """Raise ValueError for what the fields' types let through, but nothing could use."""
        if self.embeddings and not self.image:
            raise ValueError("it has a vector, but not the image's size")
        for embedding in self.embeddings or []:
            for vector in (embedding.vector, *(embedding.parts or [])):
                _check_vector(vector, widths.get(embedding.model))
        base64.b64decode(self.fingerprint or "", validate=True)

    def embedding_by(self, model: str) -> Embedding | None:
        return next((item for item in self.embeddings or [] if item.model == model), None)

    @property
    def captions(self) -> list[Caption]:
        return [*([self.caption] if self.caption else []), *(self.replaced_captions or [])]

    def caption_by(self, model: str) -> Caption | None:
        return next((caption for caption in self.captions if caption.model == model), None)

    def failed_in(self, stage: str) -> bool:
        return self.error is not None and self.error.stage == stage

    def as_json(self) -> dict[str, Any]:
        """Parts that the record lacks are left out."""
        return {name: part for name, part in self.model_dump().items() if part is not None}

    def as_bytes(self) -> bytes:
        """`as_json`, encoded."""
        absent = {name for name, part in self if part is None}
        return self.__pydantic_serializer__.to_json(self, exclude=absent)

    def merged(self, stage: str, parts: dict[str, Any]) -> "Record":
        """With what `stage` made. An earlier failure of that stage is over."""
        implied: dict[str, Any] = {"error": None} if self.failed_in(stage) else {}
        if new := parts.get("caption"):
            replaced = [caption for caption in self.captions if caption.model != new.model]
            implied["replaced_captions"] = replaced or None
        return self.model_copy(update=implied | parts)


@dataclass(frozen=True, kw_only=True)
class Stored:
    """What the results bucket held for an image when it was read."""

    # None if there is no record, or only a damaged one.
    record: Record | None = None
    # The ETag of the record's object, for a conditional write.
    etag: str | None = None

    @property
    def is_damaged(self) -> bool:
        return self.etag is not None and self.record is None


class Superseded(PixmillError):
    """A result is no longer wanted: its image has changed, or another worker holds it."""


class Records:
    def __init__(self, images: Bucket, results: Bucket, covers: Callable[[str], bool]) -> None:
        """`covers` says whether a key is included, and not excluded."""
        self._images = images
        self._results = results
        self._covers = covers
        self.widths = Widths(images, results)

    def name_of(self, key: str) -> str:
        """The key of the image's record in the results bucket."""
        return record_key(self._images.name, key)

    def read(self, key: str) -> Stored:
        return run(self.read_async(key))

    async def read_async(self, key: str) -> Stored:
        return await self._read(self.name_of(key))

    def existing(self, key: str) -> Record:
        """For whatever shows a record or its image to a user. An excluded key has none."""
        if self._covers(key) and (record := self.read(key).record):
            return record
        raise Missing(f"There is no record for '{key}'.")

    def read_named(self, name: str) -> Stored:
        return run(self._read(name))

    async def _read(self, name: str) -> Stored:
        try:
            with _own_bucket():
                version, body = await self._results.read_async(name)
        except Missing:
            return Stored()
        try:
            return Stored(record=await self._parse(name, bytes(body or b"")), etag=version.etag)
        except ValueError as error:
            why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            log.warning("The record %r is damaged, and counts as absent: %s.", name, why)
            return Stored(etag=version.etag)

    async def _parse(self, name: str, body: bytes) -> Record:
        """Every record that is read passes through here, so no other code checks one."""
        Versioned.require(body, most=FORMAT, name=name)
        record = Record.model_validate_json(body)
        if self.name_of(record.source.key) != name:
            raise ValueError("it is the record of another key")
        with _own_bucket():
            widths = await self.widths.including([one.model for one in record.embeddings or []])
        record.check(widths)
        return record

    def pages(self, *, wait_out: WaitOut | None = None) -> Iterator[list[Version]]:
        """Every record's object, unread."""
        for prefix in (mirrored_prefix(self._images.name), hashed_prefix(self._images.name)):
            yield from self._results.pages(prefix, wait_out=wait_out)

    def key_of(self, name: str) -> str | None:
        """The image whose record `name` is. Only a hashed name has to be read."""
        if key := image_key(self._images.name, name):
            return key
        try:
            record = self.read_named(name).record
        except Unavailable as error:
            log.warning("Passing over a record until the next time: %s", error)
            return None
        return record.source.key if record else None

    async def write(
        self,
        source: Source,
        stage: str,
        parts: dict[str, Any],
        *,
        over: Stored,
        still_ours: Callable[[], bool],
    ) -> Stored:
        """Put `parts` in the record of `source`, which was `over` when last read or known.

        Results merge only into a record of the same bytes. Another version's record is
        replaced, and only by the version that the image bucket holds now.
        """
        while True:
            record = over.record
            if record and record.source.etag != source.etag:
                if (await self._images.version_async(source.key)).etag != source.etag:
                    raise Superseded(f"{source.key} has changed.")
                record = record if source.sha256 and source.sha256 == record.source.sha256 else None
            merged = _merged(record, source, stage, parts)
            try:
                return Stored(record=merged, etag=await self._put(merged, replacing=over.etag))
            except Conflict:
                # Read first: whoever takes the image after the check will change this ETag.
                over = await self.read_async(source.key)
                if not await asyncio.to_thread(still_ours):
                    raise Superseded(f"Another worker holds {source.key}.") from None

    async def replace(self, record: Record, *, over: Stored) -> Stored:
        """Raises `Conflict` if the stored record is no longer `over`."""
        return Stored(record=record, etag=await self._put(record, replacing=over.etag))

    def delete(self, key: str) -> None:
        with _own_bucket():
            self._results.delete(self.name_of(key))

    async def _put(self, record: Record, *, replacing: str | None) -> str:
        # What would count as damaged when it is read would be computed again for ever.
        record.check({})
        name = self.name_of(record.source.key)
        with _own_bucket():
            return await self._results.write_async(name, record.as_bytes(), replacing=replacing)


def _check_vector(text: str, width: int | None) -> None:
    """With no numpy, which `pixmill status` would have to wait for."""
    data = base64.b64decode(text, validate=True)
    width = width or len(data) // 2
    if len(data) != 2 * width:
        raise ValueError(f"a vector has {len(data)} bytes, and its model's have {2 * width}")
    if not math.isclose(
        math.hypot(*struct.unpack(f"<{width}e", data)), 1, abs_tol=LENGTH_TOLERANCE
    ):
        raise ValueError("a vector is not of unit length")


def _merged(record: Record | None, source: Source, stage: str, parts: dict[str, Any]) -> Record:
    if record is None:
        return Record(source=source, **parts)
    return restated(record, source).merged(stage, parts)


def restated(record: Record, source: Source) -> Record:
    """`record`, for the same bytes as the image bucket holds them now."""
    old = record.source
    update = {
        "bucket": source.bucket,
        "etag": source.etag,
        # An image that failed before it was read whole has no digest yet.
        "sha256": source.sha256 or old.sha256,
        "modified": old.modified if old.modified and old.etag == source.etag else source.modified,
    }
    return record.model_copy(update={"source": old.model_copy(update=update), "missing": None})


@contextmanager
def _own_bucket() -> Iterator[None]:
    """A refusal by the results bucket is a fault of the set-up, never of the image."""
    try:
        yield
    except Refused as error:
        raise Unavailable(str(error)) from error
