"""One bucket's objects. The asynchronous methods try obstore first, and the rest use boto3."""

import asyncio
import base64
import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any

from botocore.exceptions import NoCredentialsError

from pixmill.errors import Unavailable
from pixmill.storage import notifications
from pixmill.storage.addressing import find_address
from pixmill.storage.concurrency import run
from pixmill.storage.errors import Conflict, Missing, Refused, Unlisted, translating
from pixmill.storage.objects import (
    CHUNK_BYTES,
    Access,
    Address,
    Body,
    Download,
    EventRule,
    Version,
    read_body,
)
from pixmill.storage.obstore_client import ObstoreClient

if TYPE_CHECKING:
    from botocore.session import Session
    from mypy_boto3_s3 import S3Client

JSON = "application/json"
_ILLEGAL_KEY = ("XMinioInvalidObjectName", "XMinioInvalidResourceName", "KeyTooLongError")

# Told of a failure, and of how many came just before it. It returns to try again, or raises.
WaitOut = Callable[[Unavailable, int], None]


class Bucket:
    def __init__(self, session: "Session", client: "S3Client", name: str) -> None:
        self._session = session
        self._s3 = client
        self._obstore = ObstoreClient(name, self.access)
        self.name = name

    def access(self) -> Access:
        with self._translating(""):
            if not (credentials := self._session.get_credentials()):
                raise NoCredentialsError
            address, keys = self._address, credentials.get_frozen_credentials()
        return Access(
            address=address, key=keys.access_key, secret=keys.secret_key, token=keys.token
        )

    @cached_property
    def _address(self) -> Address:
        return find_address(self._s3, self.name)

    def create(self) -> None:
        """On the local stack's MinIO, unless it is there."""
        with self._translating(""), suppress(self._s3.exceptions.BucketAlreadyOwnedByYou):
            self._s3.create_bucket(Bucket=self.name)

    def now(self) -> float:
        """The storage's clock, in whole seconds. Raises if the bucket cannot be listed."""
        with self._translating(""):
            reply = self._s3.list_objects_v2(Bucket=self.name, MaxKeys=1)
        return parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"]).timestamp()

    def pages(
        self, prefix: str = "", *, wait_out: WaitOut | None = None
    ) -> Iterator[list[Version]]:
        """With `wait_out`, a page that fails is asked for again."""
        position: dict[str, Any] = {}
        failures = 0
        while True:
            try:
                with self._translating(""):
                    reply = self._s3.list_objects_v2(Bucket=self.name, Prefix=prefix, **position)
            except Unavailable as error:
                if wait_out is None:
                    raise
                wait_out(error, failures)
                failures += 1
                continue
            yield _listed(reply)
            if not reply.get("IsTruncated"):
                return
            position, failures = {"ContinuationToken": reply["NextContinuationToken"]}, 0

    def version(self, key: str, *, skip_bucket_check: bool = False) -> Version:
        return run(self.version_async(key, skip_bucket_check=skip_bucket_check))

    async def version_async(self, key: str, *, skip_bucket_check: bool = False) -> Version:
        """The object's current version, even if its bytes may not be read.

        `skip_bucket_check` saves two requests, but a missing bucket may pass for a missing object.
        """
        version = await self._obstore.version(key, skip_bucket_check=skip_bucket_check)
        return version or await asyncio.to_thread(self._head, key)

    def _head(self, key: str) -> Version:
        try:
            with self._translating(key):
                return _version(key, self._s3.head_object(Bucket=self.name, Key=key))
        except Missing:
            # A reply to HEAD has no body, so a missing bucket looks like a missing object.
            with self._translating(""):
                self._s3.head_bucket(Bucket=self.name)
            raise
        except Refused:
            return self._listed_version(key)

    def _listed_version(self, key: str) -> Version:
        try:
            with self._translating(key):
                reply = self._s3.list_objects_v2(Bucket=self.name, Prefix=key, MaxKeys=1)
        except Refused as error:
            if not any(code in str(error) for code in _ILLEGAL_KEY):
                raise Unavailable(str(error)) from error
            raise Missing(f"No object of this storage can have the key '{key}'.") from error
        for version in _listed(reply):
            if version.key == key:
                return version
        raise Unlisted(f"There is no s3://{self.name}/{key}.")

    @contextmanager
    def open(self, key: str, *, first: int | None = None) -> Iterator[tuple[Version, Body]]:
        """The object's bytes, or only the `first` so many of one that is not empty."""
        span: dict[str, Any] = {"Range": f"bytes=0-{first - 1}"} if first else {}
        with self._translating(key):
            reply = self._s3.get_object(Bucket=self.name, Key=key, **span)
            try:
                yield _version(key, reply), reply["Body"]
            finally:
                reply["Body"].close()

    def read(self, key: str) -> tuple[Version, bytes]:
        version, data = run(self.read_async(key))
        return version, bytes(data or b"")

    async def read_async(
        self, key: str, *, most: float = math.inf, seconds: float = math.inf
    ) -> Download:
        """The bytes are None if there are more than `most`, and are then not downloaded."""

        def read() -> Download:
            with self.open(key) as (version, body):
                return version, read_body(body, seconds=seconds) if version.size <= most else None

        download = await self._obstore.read(key, most=most)
        if download and (download[1] is not None or download[0].size > most):
            return download
        return await asyncio.to_thread(read)

    async def read_start_async(self, key: str, size: int) -> tuple[Version, bytes]:
        """The first `size` bytes."""

        def read() -> tuple[Version, bytes]:
            if not (version := self._head(key)).size:
                return version, b""
            with self.open(key, first=size) as (version, body):
                return version, body.read(size)

        if download := await self._obstore.read(key, most=size, first=size):
            return download[0], bytes(download[1] or b"")
        return await asyncio.to_thread(read)

    async def write_async(
        self, key: str, body: bytes, *, replacing: str | None, content_type: str = JSON
    ) -> str:
        """As `write`."""
        options: Any = {"replacing": replacing, "content_type": content_type}
        etag = await self._obstore.write(key, body, **options)
        return etag or await asyncio.to_thread(self.write, key, body, **options)

    def write(
        self,
        key: str,
        body: bytes | IO[bytes],
        *,
        replacing: str | None,
        content_type: str = JSON,
        sha256: str | None = None,
    ) -> str:
        """Write only if the object's ETag is `replacing`, or if that is None and there is none."""
        options: dict[str, Any] = (
            {"IfMatch": f'"{replacing}"'} if replacing else {"IfNoneMatch": "*"}
        )
        options["ChecksumSHA256"] = _checksum(body)
        if sha256:
            options["Metadata"] = {"sha256": sha256}
        try:
            with self._translating(key):
                reply = self._s3.put_object(
                    Bucket=self.name, Key=key, Body=body, ContentType=content_type, **options
                )
        except Missing as error:
            raise Conflict(f"s3://{self.name}/{key} was deleted meanwhile.") from error
        return reply["ETag"].strip('"')

    def delete(self, key: str) -> None:
        with self._translating(key):
            self._s3.delete_object(Bucket=self.name, Key=key)

    def event_rules(self) -> list[EventRule]:
        return notifications.event_rules(self._notification_configuration())

    def send_events_to(self, arn: str) -> bool:
        """Add or complete a notification rule, if need be. The bucket's other rules stay."""
        configuration = self._notification_configuration()
        if is_changed := notifications.subscribe(configuration, arn):
            with self._translating(""):
                self._s3.put_bucket_notification_configuration(
                    Bucket=self.name, NotificationConfiguration=configuration
                )
        return is_changed

    def _notification_configuration(self) -> Any:
        with self._translating(""):
            reply: Any = self._s3.get_bucket_notification_configuration(Bucket=self.name)
        del reply["ResponseMetadata"]
        return reply

    def _translating(self, key: str) -> AbstractContextManager[None]:
        return translating(self._s3.meta.endpoint_url, self.name, key)


def _checksum(body: Any) -> str:
    """Object Lock demands one. boto3's own would follow the body, which not every store takes."""
    if isinstance(body, bytes):
        digest = hashlib.sha256(body)
    else:
        start, digest = body.tell(), hashlib.sha256()
        while chunk := body.read(CHUNK_BYTES):
            digest.update(chunk)
        body.seek(start)
    return base64.b64encode(digest.digest()).decode()


def _listed(page: Any) -> list[Version]:
    return [
        Version(
            key=item["Key"],
            etag=item["ETag"].strip('"'),
            size=item["Size"],
            modified=item["LastModified"].timestamp(),
        )
        for item in page.get("Contents", [])
    ]


def _version(key: str, reply: Any) -> Version:
    whole = reply.get("ContentRange", "").rpartition("/")[2]
    return Version(
        key=key,
        etag=reply["ETag"].strip('"'),
        size=int(whole or reply["ContentLength"]),
        modified=reply["LastModified"].timestamp(),
        sha256=reply.get("Metadata", {}).get("sha256"),
    )
