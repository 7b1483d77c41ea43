"""A claimed batch, and what is known so far of each of its images."""

import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from redis import RedisError

from pixmill.errors import PixmillError, Unavailable
from pixmill.pipeline.metrics import StageMetrics
from pixmill.pipeline.plan import Destination, Plan
from pixmill.results.config import Intake
from pixmill.results.records import Record, Records, Stored
from pixmill.settings import Settings
from pixmill.state.entries import Entry, Mode, Outcome
from pixmill.state.ledger import Ledger
from pixmill.storage import Bucket, Version
from pixmill.storage.concurrency import AT_ONCE, for_each
from pixmill_models.formats import BadImage

log = logging.getLogger(__name__)

# When storage has failed this many requests of a step, the step starts no more.
OUTAGE = 3
NOT_STORED = Stored()


@dataclass(slots=True, eq=False)
class Item:
    """One image of a batch. The steps fill it in, from top to bottom."""

    entry: Entry
    mode: Mode
    stored: Stored = NOT_STORED
    # The last version of the image that storage reported.
    version: Version | None = None
    # The stored record, if it describes that version.
    record: Record | None = None
    # None again if a step runs out of time before it.
    plan: Plan | None = None
    sha256: str | None = None
    # The networks' inputs, by square, and the parts of a record that decoding gives.
    squares: dict[Any, Any] | None = None
    # For a very long image, also the squares of its parts.
    parts: dict[Any, Any] | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    # By the name of the model: those that the plan keeps, then those that were computed.
    results: dict[str, Any] = field(default_factory=dict)
    error: Exception | None = None
    # An image with no destination at the end of its batch is handed back.
    destination: Destination | None = None
    outcome: Outcome = Outcome.UNCHANGED

    @property
    def key(self) -> str:
        return self.entry.key

    def follow(self, plan: Plan) -> None:
        self.plan, self.destination, self.results = plan, plan.destination, dict(plan.keep)

    def recognize_bytes(self) -> bool:
        """Take up a record of the same bytes under another ETag, as a restored image may have."""
        stored = self.stored.record
        if self.record or not stored or not self.sha256 or stored.source.sha256 != self.sha256:
            return False
        self.record = stored
        return True

    def fail(self, error: Exception) -> None:
        if isinstance(error, PixmillError | BadImage):
            # No traceback is logged for these, and its frames would keep the file's bytes.
            error.__traceback__ = error.__cause__ = error.__context__ = None
        self.error = error

    def lacks(self, model: str) -> bool:
        return self.plan is not None and model in self.plan.run and model not in self.results


@dataclass(kw_only=True, eq=False)
class Batch:
    name: str
    items: list[Item]
    # Read after the claim, so that it is no older.
    intake: Intake
    settings: Settings
    ledger: Ledger
    images: Bucket
    records: Records
    metrics: StageMetrics
    # How many images to download at once.
    downloads: int = AT_ONCE
    # Set by another thread once the lease has lapsed. Other workers then have its images.
    is_lost: bool = False

    def deadline(self) -> float:
        """For a step that starts now. A batch that was sized too large hands the rest back."""
        return time.monotonic() + 2 * self.settings.batch_seconds

    def to_run(self) -> list[Item]:
        """The images that need a model, and have not failed."""
        return [item for item in self.items if item.plan and item.plan.run and not item.error]

    def request(
        self,
        step: Callable[[Item], Awaitable[None]],
        items: Iterable[Item],
        *,
        until: float,
        at_once: int = AT_ONCE,
    ) -> bool:
        """Run a step's S3 requests, many images at once. An error stays with its image.

        Returns False if it stopped early: storage is failing, or `time.monotonic` passed `until`.
        """
        failures, is_stopped = 0, False

        def started() -> Iterator[Item]:
            nonlocal is_stopped
            for item in items:
                yield item
                if is_stopped := self.is_lost or failures >= OUTAGE or time.monotonic() > until:
                    return

        async def attempt(item: Item) -> None:
            nonlocal failures
            try:
                await step(item)
            except RedisError:
                raise
            except Exception as error:
                item.fail(error)
                failures += isinstance(error, Unavailable)

        for_each(attempt, started(), at_once=at_once)
        return not is_stopped

    def log(self, item: Item, what: str, *, error: Exception | None = None, **fields: str) -> None:
        """With an `error`, its traceback is logged too."""
        fields |= {"key": item.key, "batch": self.name, "stage": item.entry.stage}
        level = logging.ERROR if error else logging.WARNING
        log.log(level, "%r of batch %s %s", item.key, self.name, what, exc_info=error, extra=fields)
