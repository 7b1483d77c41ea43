"""Where bucket events wait for the dispatcher. A message is removed only once it is admitted."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from redis import Redis
from redis.client import NEVER_DECODE

from pixmill.errors import Unavailable

WAIT_SECONDS = 2
TRIM = Path(__file__).with_name("trim_events.lua").read_text()


class Inbox(Protocol):
    # The most messages that it gives at once.
    page_size: int

    def receive(self) -> AbstractContextManager[list[bytes]]:
        """Yield the waiting messages, if any. They are redelivered if the block raises."""
        ...


class RedisInbox:
    """The list that MinIO pushes to."""

    page_size = 500

    def __init__(self, redis: Redis, key: str) -> None:
        self._redis: Any = redis
        self._key = key
        self._trim = redis.register_script(TRIM)

    @contextmanager
    def receive(self) -> Iterator[list[bytes]]:
        # As bytes, so that a message which is not UTF-8 can be removed like any other.
        key, options = self._key, {NEVER_DECODE: True}
        with self._redis.pipeline(transaction=False) as pipeline:
            # A blocking peek: moving the head of the list onto itself waits for a message.
            pipeline.execute_command("BLMOVE", key, key, "LEFT", "LEFT", WAIT_SECONDS, **options)
            pipeline.execute_command("LRANGE", key, 0, self.page_size - 1, **options)
            _, messages = pipeline.execute()
        yield messages
        if messages:
            digest = hashlib.sha1(b"".join(messages), usedforsecurity=False).hexdigest()
            self._trim(keys=[self._key], args=[len(messages), digest])


class SqsInbox:
    page_size = 10

    def __init__(self, url: str) -> None:
        self._url = url
        parts = urlsplit(url)
        region = re.fullmatch(r"sqs\.([a-z0-9-]+)\.amazonaws\..*", parts.netloc)
        with self._translating():
            self._sqs = boto3.Session().client(
                "sqs",
                # On AWS boto3 chooses the host, so that FIPS and dual-stack settings apply.
                endpoint_url=None if region else f"{parts.scheme}://{parts.netloc}",
                region_name=region[1] if region else None,
                config=Config(  # type: ignore[call-arg]
                    connect_timeout=3,
                    read_timeout=20,
                    retries={"total_max_attempts": 2},
                    ignore_configured_endpoint_urls=True,
                ),
            )

    def arn(self) -> str:
        with self._translating():
            reply = self._sqs.get_queue_attributes(QueueUrl=self._url, AttributeNames=["QueueArn"])
        return reply["Attributes"]["QueueArn"]

    @contextmanager
    def receive(self) -> Iterator[list[bytes]]:
        with self._translating():
            reply = self._sqs.receive_message(
                QueueUrl=self._url, MaxNumberOfMessages=self.page_size, WaitTimeSeconds=10
            )
        messages = reply.get("Messages", [])
        yield [message["Body"].encode() for message in messages]
        if messages:
            receipts: Any = [
                {"Id": str(index), "ReceiptHandle": message["ReceiptHandle"]}
                for index, message in enumerate(messages)
            ]
            with self._translating():
                self._sqs.delete_message_batch(QueueUrl=self._url, Entries=receipts)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            raise Unavailable(f"Cannot use the queue in PIXMILL_SQS_URL: {error}") from error
