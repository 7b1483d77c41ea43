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

from pixmill.app import App
from pixmill.celery_app import TASK, celery_app, queue_name
from pixmill.dispatcher.demand import demand
from pixmill.dispatcher.events import Event, MalformedEvent, parse_events
from pixmill.dispatcher.inboxes import Inbox, RedisInbox, SqsInbox
from pixmill.dispatcher.listing import list_if_due
from pixmill.dispatcher.metrics import FleetCollector
from pixmill.errors import Unavailable, redis_cause
from pixmill.results.config import with_settings
from pixmill.runtime.endpoints import Route, probe, serve
from pixmill.runtime.loops import Loop, repeat, stop_signal
from pixmill.stages import Queue, Stage
from pixmill.state import server
from pixmill.state.entries import Priority
from pixmill.state.ledger import OutdatedConfig
from pixmill.state.worker_registry import ready

log = logging.getLogger(__name__)

TICK_SECONDS = 0.1
# Longer than any round of a loop can take with every request timing out.
STUCK_SECONDS = 180
SQS_RECEIVERS = 4
# While more records are on their way, the index waits this long, to write them together.
LIVE_WAIT_SECONDS, BACKFILL_WAIT_SECONDS = 3, 20
# Or until this many have come.
INDEX_ROWS = 4096


def run_dispatcher(app: App) -> None:
    stop = stop_signal()
    collector, registry = FleetCollector(app), CollectorRegistry(auto_describe=False)
    registry.register(collector)
    # Those that work depends on. A listing may rightly take hours.
    loops: list[Loop] = []
    address = serve(app.settings, registry, _routes(app, loops))
    inboxes: list[Inbox] = [RedisInbox(app.redis, app.settings.events_key)]
    if app.settings.sqs_url:
        sqs = SqsInbox(app.settings.sqs_url)
        log.info("Reading events from %s.", sqs.arn())
        inboxes += [sqs] * SQS_RECEIVERS
    app.configure(lambda stored: with_settings(stored, app.settings))

    dispatcher = Dispatcher(app)
    repeat("Cancelling", app.ledger.sweep, every=1)
    repeat("Listing", partial(list_if_due, app), every=0.5)
    loops += [
        repeat("Reporting", collector.elect_reporter, every=1),
        repeat("Reading the config", app.configure, every=2),
        repeat("Recovering", dispatcher.recover, every=0.5),
        repeat("Calling workers", dispatcher.call_workers, every=TICK_SECONDS),
        repeat("Calling the indexer", dispatcher.call_indexer, every=0.5),
        *(
            repeat("Reading events", partial(dispatcher.admit_events, inbox), every=TICK_SECONDS)
            for inbox in inboxes
        ),
    ]
    repeat("Reporting troubles", lambda: app.workers.report_problems(_troubles(loops)), every=2)
    log.info("Dispatching s3://%s. Metrics are at http://%s/metrics.", app.images.name, address)
    stop.wait()


def _stuck(loops: list[Loop]) -> list[str]:
    long_ago = time.monotonic() - STUCK_SECONDS
    return [f"The dispatcher is stuck: {one.name}." for one in loops if one.ended < long_ago]


def _troubles(loops: list[Loop]) -> list[str]:
    failing = [f"The dispatcher keeps failing: {one.name}." for one in loops if one.failures > 1]
    return _stuck(loops) + failing


def _routes(app: App, loops: list[Loop]) -> dict[str, Route]:
    return {
        "/live": probe(partial(_stuck, loops)),
        "/ready": probe(lambda: _troubles(loops) if loops else ["Starting."]),
        "/workers": lambda: [
            {"targets": sorted({process.metrics for process in app.workers.alive()})}
        ],
        "/backlog": partial(demand, app.ledger, app.index_queue),
    }


class Dispatcher:
    def __init__(self, app: App) -> None:
        self._app = app
        self._ledger = app.ledger
        self._redis: Any = app.redis
        self._celery = celery_app(app)
        # When this dispatcher last reached Redis, and since when without a break.
        self._last_contact = -math.inf
        self._in_contact_since = -math.inf
        self._redis_history: object = None
        # How many processes served each queue when it last ran short of messages.
        self._processes: dict[Queue, int] = {}

    def admit_events(self, inbox: Inbox) -> bool:
        """Returns whether there may be more."""
        try:
            with inbox.receive() as messages:
                if messages:
                    self._admit([event for message in messages for event in _parse(message)])
        except OutdatedConfig:
            return False
        return len(messages) == inbox.page_size

    def _admit(self, events: list[Event]) -> None:
        config = self._ledger.config()
        if config is None:
            raise OutdatedConfig
        intake, bucket = config.intake, self._app.images.name
        for other in {event.bucket for event in events} - {bucket}:
            log.warning("Passing over events of another bucket, %r.", other)
        changes = [event.change for event in events if event.bucket == bucket]
        # A deletion also takes the record of an image that is excluded or older.
        wanted = [
            one
            for one in changes
            if one.etag is None
            or (intake.covers(one.key) and intake.wants(one.key, one.time or math.inf))
        ]
        self._ledger.admit(wanted, config, Priority.LIVE)
        self._ledger.tally_events(len(changes))

    def call_workers(self) -> None:
        """Keep one message in the queue for each process that a ready batch could occupy."""
        settings, pipeline = self._app.settings, self._redis.pipeline(transaction=False)
        for stage in Stage:
            pipeline.llen(queue_name(self._app, Queue(stage)))
        # On most ticks this one round trip shows that there is nothing to do.
        *queued, counts = self._ledger.ask_waiting(pipeline).execute()
        for stage, messages, count in zip(Stage, queued, counts, strict=True):
            if messages < min(int(count or 0), self._processes.get(Queue(stage)) or 1):
                waiting, oldest = self._ledger.claimable(stage)
                if waiting and (waiting >= settings.batch_size or oldest >= settings.batch_wait):
                    self._call(Queue(stage), most=waiting)

    def call_indexer(self) -> None:
        index_queue = self._app.index_queue
        (live, live_age), (others, age) = index_queue.priorities()
        if not live + others:
            return
        is_due = live_age >= LIVE_WAIT_SECONDS or age >= BACKFILL_WAIT_SECONDS
        # A new upload is not kept from searches for the sake of captions.
        coming = self._ledger.pending(Stage.ANALYZE) if live else self._ledger.pending()
        is_ready = is_due or live + others >= INDEX_ROWS or not coming
        if is_ready and not index_queue.writing.is_held():
            self._call(Queue.INDEX, most=1)

    def _call(self, queue: Queue, *, most: int) -> None:
        processes = self._processes[queue] = len(
            ready(self._app.workers.alive(), queue, self._ledger.models_digest())
        )
        name = queue_name(self._app, queue)
        for _ in range(min(most, processes) - self._redis.llen(name)):
            self._send(name, processes)

    def _send(self, queue: str, processes: int) -> None:
        try:
            self._celery.send_task(TASK, kwargs={"processes": processes}, queue=queue)
        except OperationalError as error:
            raise Unavailable(redis_cause(error) or f"Cannot reach Redis: {error}") from error

    def recover(self) -> None:
        """Take back the images of dead workers, and make up for an absence of Redis."""
        lease = self._app.settings.lease_seconds
        history, now = server.history(self._redis), time.monotonic()
        if history != self._redis_history or now - self._last_contact > 3:
            # Events were lost if Redis was away or refused writes, and so were renewals of leases.
            self._ledger.call_for_listing(may_lack_entries=True)
            self._app.index_queue.mark_unverified()
            self._redis_history, self._in_contact_since = history, now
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
