"""Uploading local images, so that two different files never get one key."""

import hashlib
import mimetypes
import os
import posixpath
from collections import defaultdict, deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, Any, Literal

from pixmill.ingest.files import LocalFile
from pixmill.ingest.intake import admit_uploaded
from pixmill.results.config import Config
from pixmill.state.entries import ObjectChange
from pixmill.state.ledger import Ledger
from pixmill.storage import Bucket, Conflict, Missing, Refused, Version

THREADS = 8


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
) -> Generator[Upload, None, None]:
    """Upload in parallel, and admit each image. Files that are already there are skipped."""
    by_key: defaultdict[str, list[LocalFile]] = defaultdict(list)
    for file in files:
        by_key[file.key].append(file)

    def send(group: list[LocalFile]) -> list[Upload]:
        # Files with one key go in order. Only the first may overwrite, or they replace each other.
        uploads = [_upload(images, file, overwrite and file is group[0]) for file in group]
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


def _upload(bucket: Bucket, file: LocalFile, overwrite: bool) -> Upload:
    try:
        with file.path.open("rb") as content:
            while True:
                with suppress(Conflict):
                    return _place(bucket, file, content, overwrite)
    except OSError as error:
        problem = f"Cannot read {file.path}: {error.strerror}."
    except Refused as error:
        problem = f"Cannot upload {file.path}. {error}"
    return Upload(file=file, key=file.key, action="failed", error=problem)


def _place(bucket: Bucket, file: LocalFile, content: IO[bytes], overwrite: bool) -> Upload:
    sha256 = _digest(content, "sha256")
    stem, extension = posixpath.splitext(file.key)
    for key in (file.key, f"{stem}.{sha256[:8]}{extension}", f"{stem}.{sha256}{extension}"):
        try:
            there = bucket.version(key, skip_bucket_check=True)
        except Missing:
            there = None
        if there and _has_same_bytes(bucket, there, content, sha256):
            return Upload(file=file, key=key, action="unchanged", etag=there.etag)
        if not there or overwrite:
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


def _digest(content: Any, algorithm: str) -> str:
    content.seek(0)
    return hashlib.file_digest(content, algorithm).hexdigest()
