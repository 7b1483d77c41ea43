"""Finding the images that labels name: local files, or objects of the image bucket."""

import os
import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from pixmill.app import App
from pixmill.errors import PixmillError
from pixmill.ingest.intake import key_or_prefix
from pixmill.results.config import Scope
from pixmill.results.records import Record, Records
from pixmill.results.vectors import decode_vector
from pixmill.storage import Bucket, Missing, Refused
from pixmill.storage.keys import MAX_KEY_BYTES, as_key, hashed_prefix, mirrored_prefix
from pixmill_models.formats import BadImage
from pixmill_models.inputs import Context
from pixmill_models.labels import Example, LabelFile
from pixmill_models.sources import File, Known, Labelled, Source

THREADS = 16
PAGE = 1000
# An upload's key is a folder's name plus the path inside it. Try keys of up to this many parts.
MAX_KEY_DEPTH = 6


@dataclass(frozen=True)
class Object:
    """An image in the image bucket."""

    images: Bucket
    records: Records
    max_bytes: int
    key: str
    etag: str

    def read(self) -> bytes:
        try:
            with self.images.open(self.key) as (version, body):
                if version.size > self.max_bytes:
                    raise BadImage("too_many_bytes", "It is larger than PIXMILL_MAX_BYTES.")
                return body.read()
        except (Missing, Refused) as error:
            raise BadImage("unreadable", str(error)) from error

    def known(self, sha256: str | None = None) -> Known | None:
        record = None if sha256 else self.records.read(self.key).record
        return _known(record) if record and record.source.etag == self.etag else None


@dataclass(frozen=True)
class Uploaded(File):
    """A local file that may have been uploaded, and so have a record."""

    records: Records

    def known(self, sha256: str | None = None) -> Known | None:
        parts = self.path.absolute().parts[1:]
        for depth in range(1, min(MAX_KEY_DEPTH, len(parts)) + 1) if sha256 else ():
            record = self.records.read(as_key("/".join(parts[-depth:]))).record
            if record and record.source.sha256 == sha256:
                return _known(record)
        return None


def _known(record: Record) -> Known | None:
    vectors = {one.model: decode_vector(one.vector) for one in record.embeddings or []}
    return Known(sha256=record.source.sha256, vectors=vectors) if record.source.sha256 else None


def find_examples(app: App | None, file: LabelFile, context: Context) -> list[Labelled]:
    """With no `app`, only local files are found."""
    has_records = bool(app and next(app.results.pages(mirrored_prefix(app.images.name))))
    scope = app.stored_config().intake if app else None

    def find(example: Example) -> Source | None:
        if path := _local_path(example.image, file.folders):
            return Uploaded(path, app.records) if app and has_records else File(path)
        return _object(app, scope, example.image) if app and scope else None

    with ThreadPoolExecutor(THREADS) as threads:
        try:
            found = list(zip(file.examples, threads.map(find, file.examples), strict=True))
        finally:
            threads.shutdown(cancel_futures=True)
    why = "no such file or key" if app else "no such file, and the local stack is down"
    missing = [f"{example.image} ({why})" for example, source in found if source is None]
    context.report_missing(missing, among=len(found))
    return [
        Labelled(name=one.image, source=source, labels=one.labels, captions=one.captions)
        for one, source in found
        if source
    ]


def _local_path(name: str, folders: tuple[Path, ...]) -> Path | None:
    if name.startswith("s3://"):
        return None
    # Try it as written, with Windows separators replaced, and in both Unicode normal forms.
    forward = name.replace("\\", "/")
    spellings = dict.fromkeys([name, forward, normalize("NFC", forward), normalize("NFD", forward)])
    paths = (folder / os.path.expanduser(one) for folder in folders for one in spellings)  # noqa: PTH111
    return next(filter(os.path.isfile, paths), None)


def _object(app: App, scope: Scope, name: str) -> Object | None:
    key = key_or_prefix(name, app.images.name)
    if not 0 < len(key.encode()) <= MAX_KEY_BYTES or not scope.covers(key):
        return None
    try:
        etag = app.images.version(key).etag
    except Missing:
        return None
    return Object(app.images, app.records, app.settings.max_bytes, key, etag)


@dataclass(frozen=True)
class Recorded(Object):
    """An object whose record has been read already."""

    found: Known = field(compare=False)

    def known(self, sha256: str | None = None) -> Known | None:
        return self.found


def captioned_records(
    app: App, prefix: str, *, most: int, seed: int, context: Context
) -> list[Labelled]:
    """Images under `prefix` with the captions in their records, but none that an LSTM wrote."""
    bucket, scope = app.images.name, app.stored_config().intake
    names = [
        version.key
        for root in (mirrored_prefix(bucket) + prefix, hashed_prefix(bucket))
        for page in app.results.pages(root)
        for version in page
    ]
    random.Random(seed).shuffle(names)
    images: list[Labelled] = []
    with ThreadPoolExecutor(THREADS) as threads:
        for start in range(0, len(names), PAGE):
            for stored in threads.map(app.records.read_named, names[start : start + PAGE]):
                record = stored.record
                if record and record.source.key.startswith(prefix) and _is_usable(record, scope):
                    images += _captioned(app.images, app.records, app.settings.max_bytes, record)
            context.progress("Records", min(start + PAGE, len(names)), len(names))
            if len(images) >= most:
                context.remark(f"Learning from {most:,} records, chosen at random.")
                break
    if not images:
        where = f" under '{prefix}'" if prefix else ""
        raise PixmillError(f"No record{where} has a caption to learn from.")
    return images[:most]


def _is_usable(record: Record, scope: Scope) -> bool:
    return scope.covers(record.source.key) and not record.missing


def _captioned(
    images: Bucket, records: Records, max_bytes: int, record: Record
) -> Iterator[Labelled]:
    texts = [one.text for one in record.captions if not one.model.startswith("cnn-lstm:")]
    if texts and (known := _known(record)):
        source = Recorded(images, records, max_bytes, record.source.key, record.source.etag, known)
        yield Labelled(name=record.source.key, source=source, captions=tuple(texts))
