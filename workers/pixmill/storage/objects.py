"""Versions of objects, their bytes, and what it takes to reach them."""

import time
from dataclasses import dataclass, field
from typing import Protocol

from pixmill.errors import Unavailable

CHUNK_BYTES = 2**18
# How long other clients may keep boto3's keys. It renews temporary ones minutes before they end.
ACCESS_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Version:
    """One version of an object."""

    key: str
    # Opaque, and without quotes.
    etag: str
    size: int
    # Seconds since the epoch, by the storage's clock.
    modified: float
    # Known only for what `pixmill upload` wrote, and not in listings.
    sha256: str | None = None


# An object's version, and its bytes unless there are too many.
Download = tuple[Version, memoryview | None]


class Body(Protocol):
    def read(self, amt: int | None = None, /) -> bytes: ...


def read_body(body: Body, *, seconds: float, start: bytes = b"") -> memoryview:
    """`start`, then the rest of `body`. Storage that takes over `seconds` counts as unavailable."""
    deadline, data = time.monotonic() + seconds, bytearray(start)
    while chunk := body.read(CHUNK_BYTES):
        data += chunk
        if time.monotonic() > deadline and len(chunk) == CHUNK_BYTES:
            raise Unavailable(f"The download took over {seconds:g} s, half of PIXMILL_TIME_LIMIT.")
    return memoryview(data)


@dataclass(frozen=True, kw_only=True)
class Address:
    """Where a bucket answers."""

    # With the bucket's name, in the host or in the path. An object's key follows it.
    url: str
    # The one that requests are signed for.
    region: str


@dataclass(frozen=True, kw_only=True)
class Access:
    """What another S3 client needs to reach a bucket, for the next `ACCESS_SECONDS`."""

    address: Address
    key: str | None
    secret: str | None = field(repr=False)
    token: str | None = field(repr=False)

    def options(self) -> dict[str, str]:
        """As obstore and Lance both name them. What is left out, they take from `AWS_*`."""
        options = {
            "aws_endpoint": self.address.url,
            # Or the variable of this name would outrank the option above.
            "aws_endpoint_url_s3": self.address.url,
            # To them, this means only that the endpoint has the bucket's name in it already.
            "aws_virtual_hosted_style_request": "true",
            "aws_region": self.address.region,
            # Object Lock demands a checksum. The signature needs this one anyway.
            "aws_checksum_algorithm": "sha256",
            "aws_access_key_id": self.key,
            "aws_secret_access_key": self.secret,
            "aws_session_token": self.token,
        }
        return {name: value for name, value in options.items() if value}


@dataclass(frozen=True, kw_only=True)
class EventRule:
    """One of a bucket's notification rules."""

    # The ARN of a queue, a topic or a function; or "EventBridge".
    target: str
    # Whether it reports every write and deletion, of any key.
    is_whole: bool
    # Whether its target never hears of the objects that a lifecycle rule deletes.
    lacks_expirations: bool
