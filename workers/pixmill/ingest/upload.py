"""Uploading local images, so that two different files never get one key."""

import hashlib
import mimetypes
import os
import posixpath
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, Any, Literal

from pixmill.ingest.files import LocalFile
from pixmill.ingest.intake import admit_uploaded
from pixmill.results.config import Config
from pixmill.results.records import Failure
from pixmill.stages import Stage
from pixmill.state.entries import ObjectChange, State
from pixmill.state.ledger import Ledger
from pixmill.storage import Bucket, Conflict, Missing, Refused, Version

THREADS = 8
# The failures that say that a file is broken, and not just too large or of another format.
DAMAGE = ("not_an_image", "truncated", "corrupt")

# Whether a file's content may replace a different object that has its key.
MayReplace = Callable[[Version, IO[bytes]], bool]


@dataclass(frozen=True, kw_only=True)
class Upload:
    file: LocalFile
    # The file's own key, unless a different file already had that key.
    key: str
    action: Literal["uploaded", "replaced", "unchanged", "failed"]
    etag: str | None = None
    error: str | None = None
    # False if the fleet's prefixes exclude it from processing.
    is_covered: bool = True


def upload(
    images: Bucket,
    ledger: Ledger,
    config: Config,
    files: Sequence[LocalFile],
    *,
    overwrite: bool = False,
    replace_damaged: bool = False,
) -> Generator[Upload, None, None]:
    """Upload in parallel, and admit each image. Files that are already there are skipped.

    A file always replaces a failed copy of itself that was cut short, since that loses nothing.
    """
    by_key: defaultdict[str, list[LocalFile]] = defaultdict(list)
    for file in files:
        by_key[file.key].append(file)

    def is_repair(there: Version, content: IO[bytes]) -> bool:
        return damaged_version(ledger, there.key) == there.etag and (
            replace_damaged or _is_start_of(images, there, content)
        )

    def send(group: list[LocalFile]) -> list[Upload]:
        # Files with one key go in order. Only the first may overwrite, or they replace each other.
        uploads = [
            _upload(images, file, _always if overwrite and file is group[0] else is_repair)
            for file in group
        ]
        admit_uploaded(
            ledger, config, [ObjectChange(key=u.key, etag=u.etag) for u in uploads if u.etag]
        )
        return [replace(one, is_covered=config.intake.covers(one.key)) for one in uploads]

    with ThreadPoolExecutor(THREADS) as threads:
        sending: deque[Future[list[Upload]]] = deque()
        for group in by_key.values():
            sending.append(threads.submit(send, group))
            if len(sending) > 2 * THREADS:
                yield from sending.popleft().result()
        while sending:
            yield from sending.popleft().result()


def is_damage(failure: Failure) -> bool:
    return failure.stage == Stage.ANALYZE and failure.code in DAMAGE


def damaged_version(ledger: Ledger, key: str) -> str | None:
    """The ETag of the object at `key`, if it has failed because it is damaged."""
    (entry,) = ledger.entries([key])
    if entry is None or entry.state is not State.FAILED:
        return None
    failure = ledger.failures(key).get(key)
    return entry.etag if failure and is_damage(failure) else None


def _always(there: Version, content: IO[bytes]) -> bool:
    return True


def _upload(bucket: Bucket, file: LocalFile, may_replace: MayReplace) -> Upload:
    try:
        with file.path.open("rb") as content:
            while True:
                with suppress(Conflict):
                    return _place(bucket, file, content, may_replace)
    except OSError as error:
        problem = f"Cannot read {file.path}: {error.strerror}."
    except Refused as error:
        problem = f"Cannot upload {file.path}. {error}"
    return Upload(file=file, key=file.key, action="failed", error=problem)


def _place(bucket: Bucket, file: LocalFile, content: IO[bytes], may_replace: MayReplace) -> Upload:
    sha256 = _digest(content, "sha256")
    stem, extension = posixpath.splitext(file.key)
    for key in (file.key, f"{stem}.{sha256[:8]}{extension}", f"{stem}.{sha256}{extension}"):
        try:
            there = bucket.version(key, skip_bucket_check=True)
        except Missing:
            there = None
        if there and _has_same_bytes(bucket, there, content, sha256):
            return Upload(file=file, key=key, action="unchanged", etag=there.etag)
        if not there or may_replace(there, content):
            content.seek(0)
            etag = bucket.write(
                key,
                content,
                replacing=there.etag if there else None,
                content_type=mimetypes.guess_type(f"/{key}")[0] or "application/octet-stream",
                sha256=sha256,
            )
            return Upload(file=file, key=key, action="replaced" if there else "uploaded", etag=etag)
    problem = f"Different files already have every key that {file.path} could have. Rename it."
    return Upload(file=file, key=file.key, action="failed", error=problem)


def _has_same_bytes(bucket: Bucket, there: Version, content: IO[bytes], sha256: str) -> bool:
    if there.size != content.seek(0, os.SEEK_END):
        return False
    if there.sha256:
        return there.sha256 == sha256
    # An ETag is often the MD5 of the bytes, but one that is not proves nothing.
    if there.etag == _digest(content, "md5"):
        return True
    digest = hashlib.sha256()
    with bucket.open(there.key) as (_, body):
        while chunk := body.read(2**20):
            digest.update(chunk)
    return digest.hexdigest() == sha256


def _is_start_of(bucket: Bucket, there: Version, content: IO[bytes]) -> bool:
    content.seek(0)
    with bucket.open(there.key) as (_, body):
        return all(part == content.read(len(part)) for part in iter(lambda: body.read(2**20), b""))


def _digest(content: Any, algorithm: str) -> str:
    content.seek(0)
    return hashlib.file_digest(content, algorithm).hexdigest()
