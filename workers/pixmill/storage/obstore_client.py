"""The three requests that each image costs, made by obstore for a tenth of boto3's CPU.

It takes only small objects with plain keys, and gives only plain answers. For anything else it
returns None, and boto3 asks again: boto3 alone says what an error means.
"""

import logging
import time
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

from obstore import exceptions
from obstore.store import S3Store

from pixmill.errors import Unavailable
from pixmill.storage.errors import Conflict, Missing
from pixmill.storage.keys import is_plain
from pixmill.storage.objects import Access, Version
from pixmill_models.runtime.errors import first_line

log = logging.getLogger(__name__)
Answer = TypeVar("Answer")

# obstore's time limit is for a whole request, and a large object may rightly take longer.
MOST_BYTES = 16 * 2**20
SECONDS = 10
# While storage fails, or cannot be reached this way, each request would be made twice.
REST_SECONDS, FAILURES_BEFORE_REST = 10, 3


class ObstoreClient:
    def __init__(self, bucket: str, access: Callable[[], Access]) -> None:
        self._bucket = bucket
        self._access = access
        self._resting_until = 0.0
        self._failures = 0

    def version(self, key: str, *, is_hasty: bool = False) -> Version | None:
        def head(store: Any) -> Version:
            try:
                return _version(key, store.get(key, options={"head": True}))
            except FileNotFoundError:
                if is_hasty:
                    raise Missing(f"There is no s3://{self._bucket}/{key}.") from None
                raise

        return self._try(key, head)

    def read(self, key: str) -> tuple[Version, bytes] | None:
        def get(store: Any) -> tuple[Version, bytes] | None:
            version = _version(key, reply := store.get(key))
            return (version, bytes(reply.bytes())) if version.size <= MOST_BYTES else None

        return self._try(key, get)

    def write(
        self, key: str, body: bytes, *, replacing: str | None, content_type: str
    ) -> str | None:
        def put(store: Any) -> str:
            mode = {"e_tag": f'"{replacing}"'} if replacing else "create"
            attributes = {"Content-Type": content_type}
            reply = store.put(key, body, mode=mode, attributes=attributes, use_multipart=False)
            return str(reply["e_tag"]).strip('"')

        return self._try(key, put) if len(body) <= MOST_BYTES else None

    def _try(self, key: str, request: Callable[[Any], Answer | None]) -> Answer | None:
        if not is_plain(key) or time.monotonic() < self._resting_until:
            return None
        where = f"s3://{self._bucket}/{key}"
        try:
            answer = request(_store(self._bucket, self._access()))
            self._failures = 0
            return answer
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError) as error:
            if "<Code>PreconditionFailed</Code>" in str(error):
                raise Conflict(f"{where} changed meanwhile.") from None
        except FileNotFoundError as error:
            if "<Code>NoSuchKey</Code>" in str(error):
                raise Missing(f"There is no {where}.") from None
        except exceptions.PermissionDeniedError:
            pass
        except (exceptions.BaseError, OSError, ValueError, Unavailable) as error:
            self._failures += 1
            if self._failures == FAILURES_BEFORE_REST:
                log.info(
                    "Using boto3, which costs more CPU, while obstore fails: %s", first_line(error)
                )
            if self._failures >= FAILURES_BEFORE_REST:
                self._resting_until = time.monotonic() + REST_SECONDS
        return None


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
