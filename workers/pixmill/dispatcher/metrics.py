"""The dispatcher's metrics, which describe the whole fleet. They are read from Redis."""

import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from redis import Redis, RedisError

from pixmill.app import App
from pixmill.errors import PixmillError
from pixmill.results.records import ERROR_CODES
from pixmill.stages import Queue, Stage
from pixmill.state.entries import Outcome
from pixmill.state.worker_registry import ready
from pixmill.status import read_status

# Only one dispatcher reports, or sums over several would count everything twice. Another takes
# over when the reporter has been silent for this long.
REPORTER_SECONDS = 5


class FleetCollector(Collector):
    def __init__(self, app: App) -> None:
        self._app = app
        self._redis: Any = app.redis
        self._name = uuid.uuid4().hex
        self._key = _reporter_key(app.namespace)
        self._can_write = True

    def elect_reporter(self) -> None:
        """Become or stay the one dispatcher that reports."""
        try:
            is_new = self._redis.set(self._key, self._name, nx=True, ex=REPORTER_SECONDS)
        except RedisError:
            # A Redis that is full, read-only or unable to save still serves reads.
            self._can_write = False
            raise
        self._can_write = True
        if is_new or self._is_reporter():
            self._redis.expire(self._key, REPORTER_SECONDS)

    def _is_reporter(self) -> bool:
        return bool(self._redis.get(self._key) == self._name)

    def collect(self) -> Iterator[Metric]:
        is_up = self._can_write
        try:
            yield from self._memory()
            if self._is_reporter():
                yield from [*self._counters(), *self._queues(), *self._status()]
        except RedisError:
            is_up = False
        except PixmillError:
            pass  # Redis has been wiped, and storage is unreachable too.
        yield Gauge("pixmill_redis_up", "Whether Redis is up and accepts writes.", is_up)

    def _counters(self) -> Iterator[Metric]:
        outcomes, tallies = self._app.ledger.outcomes(), self._app.ledger.tallies()
        images = Counter(
            "pixmill_images", "Images that a stage has finished with.", labels=["stage", "outcome"]
        )
        for stage in Stage:
            for outcome in Outcome:
                images.add_metric([stage, outcome], outcomes[stage, outcome])
        failures = Counter("pixmill_failures", "Failures that were written.", labels=["code"])
        for code in ERROR_CODES:
            failures.add_metric([code], tallies[f"failed:{code}"])
        yield from (images, failures)
        yield Counter("pixmill_events", "Writes and deletions from events.", tallies["events"])
        yield Counter("pixmill_missed_events", "Writes found by listing.", tallies["missed"])
        yield Gauge(
            "pixmill_listings_without_events",
            "Listings that have found writes since the last event.",
            tallies["unheard"],
        )

    def _queues(self) -> Iterator[Metric]:
        ledger = self._app.ledger
        processes, models_digest = self._app.workers.alive(), ledger.models_digest()
        yield _by_stage(
            "pixmill_backlog_images",
            "Images that wait for a stage or are in it.",
            {stage: ledger.pending(stage) for stage in Stage},
        )
        yield _by_stage(
            "pixmill_backlog_oldest_seconds",
            "Age of the oldest waiting image.",
            {stage: ledger.claimable(stage)[1] for stage in Stage},
        )
        yield _by_stage(
            "pixmill_processes_ready",
            "Worker processes with models loaded.",
            {queue: len(ready(processes, queue, models_digest)) for queue in Queue},
        )
        yields = {process.yields for process in ready(processes, Queue.CAPTION, models_digest)}
        yield Gauge("pixmill_captions_yield", "Whether captions wait for tags.", yields == {True})

    def _status(self) -> Iterator[Metric]:
        status = read_status(self._app)
        yield Gauge("pixmill_workers_alive", "Workers that are alive.", status.workers)
        yield Gauge("pixmill_failed_images", "Images that are currently failed.", status.failed)
        yield Gauge("pixmill_missing_images", "Gone, with their records kept.", status.missing)
        yield Gauge("pixmill_paused", "Whether the fleet is paused.", status.paused)
        yield Gauge("pixmill_seconds_left", "Estimated time left.", status.seconds_left)
        yield Gauge("pixmill_index_backlog", "Records in the index queue.", status.index.waiting)
        yield Gauge(
            "pixmill_index_lag_seconds", "Age of the oldest queued record.", status.index.lag
        )
        yield Counter("pixmill_index_updates", "Records indexed.", status.index.updates)

    def _memory(self) -> Iterator[Metric]:
        used, limit = self._app.redis_memory()
        yield Gauge("pixmill_redis_memory_used_bytes", "Memory that Redis uses.", used)
        yield Gauge(
            "pixmill_redis_memory_limit_bytes", "Redis's maxmemory, or its host's RAM.", limit
        )


def has_dispatcher(redis: Redis, namespace: str) -> bool:
    return bool(redis.exists(_reporter_key(namespace)))


def _reporter_key(namespace: str) -> str:
    return f"{namespace}reporter"


def _by_stage(name: str, description: str, values: Mapping[Any, float]) -> Metric:
    gauge = Gauge(name, description, labels=["stage"])
    for stage, value in values.items():
        gauge.add_metric([stage], value)
    return gauge
