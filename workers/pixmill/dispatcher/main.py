"""The dispatcher: admits images to the ledger, and calls workers when a batch is ready.

It keeps nothing of its own, so it can be killed at any moment, and several can run at once.
"""

import logging
import math
import time
from functools import partial
from typing import Any

from kombu.exceptions import OperationalError
from prometheus_client import CollectorRegistry

from pixmill.app import Mill
from pixmill.celery_app import TASK, celery_app, queue_name
from pixmill.dispatcher.demand import demand
from pixmill.dispatcher.events import Event, MalformedEvent, parse_events
from pixmill.dispatcher.inboxes import SQS_MESSAGES, Inbox, RedisInbox, SqsInbox
from pixmill.dispatcher.listing import list_if_due
from pixmill.dispatcher.metrics import FleetCollector
from pixmill.errors import Unavailable
from pixmill.results.config import chosen
from pixmill.runtime.endpoints import Route, probe, serve
from pixmill.runtime.loops import Loop, repeat, stop_signal
from pixmill.stages import Queue, Stage
from pixmill.state.entries import Lane
from pixmill.state.ledger import OutdatedConfig
from pixmill.state.worker_registry import ready

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
# Longer than any round of a loop can take with every request timing out.
STUCK_SECONDS = 180
SQS_RECEIVERS = 4
# While more records are on their way, the index waits this long, to write them together.
LIVE_WAIT_SECONDS, BACKFILL_WAIT_SECONDS = 3, 20


def run_dispatcher(mill: Mill) -> None:
    stop = stop_signal()
    collector, registry = FleetCollector(mill), CollectorRegistry(auto_describe=False)
    registry.register(collector)
    # Those that work depends on. A listing may rightly take hours.
    loops: list[Loop] = []
    address = serve(mill.settings, registry, _routes(mill, loops))
    inboxes: list[Inbox] = [RedisInbox(mill.redis, mill.settings.events_key)]
    if mill.settings.sqs_url:
        sqs = SqsInbox(mill.settings.sqs_url)
        log.info("Reading events from %s.", sqs.arn())
        inboxes += [sqs] * SQS_RECEIVERS
    mill.configure(lambda stored: chosen(stored, mill.settings))

    dispatcher = Dispatcher(mill)
    repeat("Cancelling", mill.ledger.sweep, every=1)
    repeat("Listing", partial(list_if_due, mill), every=0.5)
    loops += [
        repeat("Reporting", collector.keep_reporting, every=1),
        repeat("Reading the config", mill.configure, every=2),
        repeat("Recovering", dispatcher.recover, every=0.5),
        repeat("Calling workers", dispatcher.call_workers, every=TICK_SECONDS),
        repeat("Calling the indexer", dispatcher.call_indexer, every=0.5),
        *(
            repeat("Reading events", partial(dispatcher.admit_events, inbox), every=TICK_SECONDS)
            for inbox in inboxes
        ),
    ]
    repeat("Reporting troubles", lambda: mill.roster.report_troubles(_troubles(loops)), every=2)
    log.info("Dispatching s3://%s. Metrics are at http://%s/metrics.", mill.images.name, address)
    stop.wait()


def _stuck(loops: list[Loop]) -> list[str]:
    long_ago = time.monotonic() - STUCK_SECONDS
    return [f"The dispatcher is stuck: {one.name}." for one in loops if one.ended < long_ago]


def _troubles(loops: list[Loop]) -> list[str]:
    failing = [f"The dispatcher keeps failing: {one.name}." for one in loops if one.failures > 1]
    return _stuck(loops) + failing


def _routes(mill: Mill, loops: list[Loop]) -> dict[str, Route]:
    return {
        "/live": probe(partial(_stuck, loops)),
        "/ready": probe(lambda: _troubles(loops) if loops else ["Starting."]),
        "/workers": lambda: [{"targets": sorted({slot.metrics for slot in mill.roster.alive()})}],
        "/backlog": partial(demand, mill),
    }


class Dispatcher:
    def __init__(self, mill: Mill) -> None:
        self._mill = mill
        self._ledger = mill.ledger
        self._redis: Any = mill.redis
        self._celery = celery_app(mill)
        # When this dispatcher last had a word with Redis, and since when without a break.
        self._last_contact = -math.inf
        self._in_contact_since = -math.inf
        self._redis_run: str | None = None
        # How many processes served each queue when it last ran short of messages.
        self._slots: dict[Queue, int] = {}

    def admit_events(self, inbox: Inbox) -> bool:
        """Returns whether there may be more."""
        try:
            with inbox.receive() as messages:
                if messages:
                    self._admit([event for message in messages for event in _parse(message)])
        except OutdatedConfig:
            return False
        return len(messages) >= SQS_MESSAGES

    def _admit(self, events: list[Event]) -> None:
        config = self._ledger.config()
        if config is None:
            raise OutdatedConfig
        intake, bucket = config.intake, self._mill.images.name
        for other in {event.bucket for event in events} - {bucket}:
            log.warning("Passing over events of another bucket, %r.", other)
        sightings = [event.sighting for event in events if event.bucket == bucket]
        wanted = [
            one
            for one in sightings
            if intake.covers(one.key) and intake.wants(one.key, one.time or math.inf)
        ]
        self._ledger.admit(wanted, config, Lane.LIVE)
        self._ledger.tally_events(len(sightings))

    def call_workers(self) -> None:
        """Keep one message in the queue for each process that a ready batch could occupy."""
        settings, pipeline = self._mill.settings, self._redis.pipeline(transaction=False)
        for stage in Stage:
            pipeline.llen(queue_name(self._mill, Queue(stage)))
        # On most ticks this one round trip shows that there is nothing to do.
        *queued, counts = self._ledger.ask_waiting(pipeline).execute()
        for stage, messages, count in zip(Stage, queued, counts, strict=True):
            if messages < min(int(count or 0), self._slots.get(Queue(stage)) or 1):
                waiting, oldest = self._ledger.claimable(stage)
                if waiting and (waiting >= settings.batch_size or oldest >= settings.batch_wait):
                    self._call(Queue(stage), most=waiting)

    def call_indexer(self) -> None:
        backlog = self._mill.backlog
        (live, live_age), (others, age) = backlog.lanes()
        if not live + others:
            return
        is_due = live_age >= LIVE_WAIT_SECONDS or age >= BACKFILL_WAIT_SECONDS
        is_full = live + others >= self._mill.settings.batch_size
        if (
            is_due or is_full or not self._ledger.pending(Stage.ANALYZE)
        ) and not backlog.writing.is_taken():
            self._call(Queue.INDEX, most=1)

    def _call(self, queue: Queue, *, most: int) -> None:
        slots = self._slots[queue] = len(
            ready(self._mill.roster.alive(), queue, self._ledger.plan())
        )
        name = queue_name(self._mill, queue)
        for _ in range(min(most, slots) - self._redis.llen(name)):
            self._send(name, slots)

    def _send(self, queue: str, slots: int) -> None:
        try:
            self._celery.send_task(TASK, kwargs={"slots": slots}, queue=queue)
        except OperationalError as error:
            raise Unavailable(f"Cannot reach Redis: {error}") from error

    def recover(self) -> None:
        """Take back the images of dead workers, and make up for an absence of Redis."""
        lease = self._mill.settings.lease_seconds
        run = self._redis.info("server").get("run_id")
        now = time.monotonic()
        if run != self._redis_run or now - self._last_contact > 3:
            # Events were lost if Redis was away, and no worker could renew its lease.
            self._ledger.call_for_listing()
            self._mill.backlog.doubt()
            self._redis_run, self._in_contact_since = run, now
        self._last_contact = now
        for batch in self._ledger.recover(lapsed=now - self._in_contact_since > lease / 2):
            what = "The lease of batch %s lapsed. Its images will be tried one by one."
            log.warning(what, batch, extra={"batch": batch})


def _parse(message: bytes) -> list[Event]:
    try:
        return parse_events(message)
    except MalformedEvent as error:
        log.warning("Passing over a malformed event (%.100r): %.200r", str(error), message)
        return []
