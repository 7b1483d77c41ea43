"""Reading bucket events: MinIO's, and AWS's as they come through SQS.

An event is only a hint that a key may have changed. The worker asks the image bucket for the
current version, so events may be repeated, late or out of order.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import unquote_plus

from pixmill.state.entries import ObjectChange
from pixmill.storage.keys import MAX_KEY_BYTES

# Other names under ObjectCreated, such as MinIO's PutTagging, leave the bytes as they are.
WRITES = {f"ObjectCreated:{how}" for how in ("Put", "Post", "Copy", "CompleteMultipartUpload")}
REMOVALS = ("ObjectRemoved:", "LifecycleExpiration:")


class MalformedEvent(ValueError):
    pass


@dataclass(frozen=True, kw_only=True)
class Event:
    bucket: str
    change: ObjectChange


def parse_events(message: str | bytes) -> list[Event]:
    """The writes and deletions that one message reports."""
    try:
        return list(_events(json.loads(message)))
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        OverflowError,
    ) as error:
        raise MalformedEvent(f"{type(error).__name__}: {error}") from error


def _events(body: Any) -> Iterator[Event]:
    if isinstance(body, list):  # MinIO to Redis
        for entry in body:
            yield from _from_records(entry["Event"])
    elif body.get("Type") == "Notification":  # through SNS
        yield from _events(json.loads(body["Message"]))
    elif "detail-type" in body:
        yield from _from_eventbridge(body)
    elif body.get("Event") != "s3:TestEvent":
        yield from _from_records(body["Records"])


def _from_records(records: Any) -> Iterator[Event]:
    for record in records:
        name = record["eventName"].removeprefix("s3:")
        if name in WRITES or name.startswith(REMOVALS):
            item = record["s3"]["object"]
            yield _event(
                bucket=record["s3"]["bucket"]["name"],
                key=unquote_plus(item["key"], errors="strict"),
                etag=item.get("eTag") if name in WRITES else None,
                time=record.get("eventTime"),
            )


def _from_eventbridge(body: Any) -> Iterator[Event]:
    if body["detail-type"] in ("Object Created", "Object Deleted"):
        item = body["detail"]["object"]
        etag = item.get("etag") if body["detail-type"] == "Object Created" else None
        # The key may or may not be URL-encoded, so try both. Checking a wrong key is harmless.
        for key in dict.fromkeys([item["key"], unquote_plus(item["key"])]):
            yield _event(
                bucket=body["detail"]["bucket"]["name"], key=key, etag=etag, time=body.get("time")
            )


def _event(*, bucket: Any, key: Any, etag: Any, time: Any) -> Event:
    if not 0 < len(key.encode()) <= MAX_KEY_BYTES:
        raise ValueError("no object can have this key")
    if etag and not (etag.isascii() and len(etag) <= 200):
        raise ValueError("no object can have this ETag")
    change = ObjectChange(
        key=key,
        etag=etag.strip('"') if etag else None,
        time=datetime.fromisoformat(time).timestamp() if time else None,
    )
    return Event(bucket=str(bucket), change=change)
