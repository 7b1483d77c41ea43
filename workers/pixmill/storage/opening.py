"""Reaching buckets by the `AWS_*` settings. Importing botocore takes a third of a second."""

from datetime import datetime
from typing import Any

from botocore.config import Config
from botocore.exceptions import BotoCoreError
from botocore.session import Session
from botocore.utils import parse_timestamp

from pixmill.errors import PixmillError
from pixmill.storage.bucket import Bucket

CLIENT_CONFIG = Config(
    connect_timeout=3,
    read_timeout=15,
    # Few retries: the ledger brings an image back later, and a command must not hang.
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=64,
    # Not every S3 server takes a checksum that follows the body. `Bucket.write` sends its own.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


def open_buckets(*names: str) -> list[Bucket]:
    try:
        session = Session()
        parsers = session.get_component("response_parser_factory")
        parsers.set_parser_defaults(timestamp_parser=_timestamp)
        client: Any = session.create_client("s3", config=CLIENT_CONFIG)
    except (BotoCoreError, ValueError) as error:
        raise PixmillError(f"Bad AWS_* setting: {error}.") from error
    return [Bucket(session, client, name) for name in names]


def _timestamp(text: str) -> datetime:
    """botocore's own parser takes most of a listing's time."""
    return datetime.fromisoformat(text) if text.endswith("Z") else parse_timestamp(text)
