"""The requests that each image costs, made by obstore: asynchronous, for a tenth of boto3's CPU.

It takes only small objects with plain keys, and gives only plain answers. For anything else it
returns None, and boto3 asks again: boto3 alone says what an error means.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

from obstore import exceptions
from obstore.store import S3Store

from pixmill.errors import Unavailable
from pixmill.storage.errors import Conflict, Missing
from pixmill.storage.keys import is_plain
from pixmill.storage.objects import ACCESS_SECONDS, Access, Download, Version
from pixmill_models.runtime.errors import first_line

log = logging.getLogger(__name__)
Answer = TypeVar("Answer")

# obstore's time limit is for a whole request, and a large object may rightly take longer.
MOST_BYTES = 16 * 2**20
SECONDS = 10
# While obstore keeps failing it is left out for a while, or each request would be made twice.
PAUSE_SECONDS, FAILURES_BEFORE_PAUSE = 10, 3


class ObstoreClient:
    def __init__(self, bucket: str, access: Callable[[], Access]) -> None:
        self._bucket = bucket
        self._access = access
        self._store: S3Store | None = None
        self._store_until = self._paused_until = 0.0
        self._failures = 0

    async def version(self, key: str, *, skip_bucket_check: bool = False) -> Version | None:
        async def head(store: Any) -> Version:
            try:
                return _version(key, await store.get_async(key, options={"head": True}))
            except FileNotFoundError:
                if skip_bucket_check:
                    raise Missing(f"There is no s3://{self._bucket}/{key}.") from None
                raise

        return await self._try(key, head)

    async def read(self, key: str, *, most: float, first: int | None = None) -> Download | None:
        async def get(store: Any) -> Download:
            reply = await store.get_async(key, options={"range": (0, first)} if first else None)
            version = _version(key, reply)
            is_small = first or version.size <= min(most, MOST_BYTES)
            return version, memoryview(await reply.bytes_async()) if is_small else None

        return await self._try(key, get)

    async def write(
        self, key: str, body: bytes, *, replacing: str | None, content_type: str
    ) -> str | None:
        async def put(store: Any) -> str:
            reply = await store.put_async(
                key,
                body,
                mode={"e_tag": f'"{replacing}"'} if replacing else "create",
                attributes={"Content-Type": content_type},
                use_multipart=False,
            )
            return str(reply["e_tag"]).strip('"')

        return await self._try(key, put) if len(body) <= MOST_BYTES else None

    async def _try(self, key: str, request: Callable[[Any], Awaitable[Answer]]) -> Answer | None:
        now = time.monotonic()
        if now < self._paused_until or not is_plain(key):
            return None
        try:
            if now > self._store_until:
                self._store = _store(self._bucket, await asyncio.to_thread(self._access))
                self._store_until = now + ACCESS_SECONDS
            answer = await request(self._store)
            self._failures = 0
            return answer
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError) as error:
            if "<Code>PreconditionFailed</Code>" in str(error):
                raise Conflict(f"s3://{self._bucket}/{key} changed meanwhile.") from None
        except FileNotFoundError as error:
            if "<Code>NoSuchKey</Code>" in str(error):
                raise Missing(f"There is no s3://{self._bucket}/{key}.") from None
        except exceptions.PermissionDeniedError:
            pass
        except (exceptions.BaseError, OSError, ValueError, Unavailable) as error:
            # An empty object has no first bytes, which is no fault of obstore's.
            if "<Code>InvalidRange</Code>" not in str(error):
                self._count_failure(error)
        return None

    def _count_failure(self, error: Exception) -> None:
        self._failures += 1
        if self._failures == FAILURES_BEFORE_PAUSE:
            log.info(
                "Using boto3, which costs more CPU, while obstore fails: %s", first_line(error)
            )
        if self._failures >= FAILURES_BEFORE_PAUSE:
            self._paused_until = time.monotonic() + PAUSE_SECONDS


@lru_cache(maxsize=4)
def _store(bucket: str, access: Access) -> S3Store:
    config: Any = access.options()
    return S3Store(
        bucket,
        config=config,
        client_options={
            "allow_http": True,
            "connect_timeout": timedelta(seconds=3),
            "timeout": timedelta(seconds=SECONDS),
        },
        retry_config={"max_retries": 0},
    )


def _version(key: str, reply: Any) -> Version:
    meta = reply.meta
    return Version(
        key=key,
        etag=meta["e_tag"].strip('"'),
        size=meta["size"],
        modified=meta["last_modified"].timestamp(),
        sha256=reply.attributes.get("sha256"),
    )
