"""Whether a worker's pools are consuming.

A pool stalls while it leaves messages in its queue although a process is free, or while all its
processes are silent or overdue. One that loads its models, has nothing to do, or cannot reach
Redis is not at fault, and a restart would not help it.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from redis import Redis, RedisError

from pixmill.celery_app import START_SECONDS
from pixmill.errors import describe_error
from pixmill.settings import Settings
from pixmill.stages import Queue
from pixmill.state.worker_registry import SILENCE_SECONDS, WorkerRegistry
from pixmill.worker.heartbeat import Heartbeat, read_heartbeats
from pixmill.worker.layout import Pool

CHECK_SECONDS = 1.0


class PoolHealth:
    def __init__(self, *, stall_seconds: float, time_limit: float) -> None:
        self._stall_seconds = stall_seconds
        self._time_limit = time_limit
        self._progress = 0.0
        # Counted in checks, not by the clock, so that a suspended machine does not look stalled.
        self._stalled_seconds = self._absent_seconds = 0.0
        self.has_loaded = False

    @property
    def is_stuck(self) -> bool:
        return self._stalled_seconds >= self._stall_seconds

    @property
    def needs_restart(self) -> bool:
        """After twice the stall time, which lets whatever probes `/live` restart it first."""
        return self._stalled_seconds >= 2 * self._stall_seconds

    def check(self, heartbeats: Sequence[Heartbeat], *, messages: int, now: float) -> None:
        beating = [heartbeat for heartbeat in heartbeats if now - heartbeat.time < SILENCE_SECONDS]
        self.has_loaded = any(not heartbeat.is_loading for heartbeat in beating)
        self._absent_seconds = 0 if heartbeats else self._absent_seconds + CHECK_SECONDS
        progress = max((heartbeat.since for heartbeat in heartbeats), default=0)
        if progress > self._progress:
            self._progress, self._stalled_seconds = progress, 0
        if any(not (heartbeat.is_busy or heartbeat.is_loading) for heartbeat in beating):
            is_stalling = messages > 0
        elif heartbeats:
            # Loading a model or a long inference call can delay a process's heartbeat.
            is_stalling = not any(self._is_occupied(heartbeat, now) for heartbeat in heartbeats)
        else:
            is_stalling = self._absent_seconds > START_SECONDS
        # Under a backlog, other workers empty the queue for a moment now and then.
        step = CHECK_SECONDS if is_stalling else -CHECK_SECONDS
        self._stalled_seconds = max(0, self._stalled_seconds + step)

    def reset(self) -> None:
        self._stalled_seconds = self._absent_seconds = 0

    def _is_occupied(self, heartbeat: Heartbeat, now: float) -> bool:
        return heartbeat.is_loading or (
            heartbeat.is_busy and now - heartbeat.since < self._time_limit
        )


class Health:
    def __init__(
        self,
        settings: Settings,
        redis: Redis,
        workers: WorkerRegistry,
        queue_name: Callable[[Queue], str],
    ) -> None:
        self._settings = settings
        self._redis: Any = redis
        self._workers = workers
        self._queue_name = queue_name
        self._pools: dict[Pool, PoolHealth] = {}
        self._redis_error: str | None = None

    def watch(self, pools: Sequence[Pool]) -> None:
        limits = self._settings.model_dump(include={"stall_seconds", "time_limit"})
        self._pools = {pool: PoolHealth(**limits) for pool in pools}

    def of(self, pool: Pool) -> PoolHealth:
        return self._pools[pool]

    def check(self) -> None:
        try:
            for pool, health in self._pools.items():
                messages = self._redis.llen(self._queue_name(pool.queue))
                health.check(read_heartbeats(pool), messages=messages, now=time.monotonic())
            self._workers.report_problems(self.stuck())
            self._redis_error = None
        except RedisError as error:
            self._redis_error = describe_error(error)
            for health in self._pools.values():
                health.reset()

    def stuck(self) -> Iterator[str]:
        for pool, health in self._pools.items():
            if health.is_stuck:
                yield f"The {pool.name} pool of {pool.worker} has stopped taking work."

    def unready(self) -> Iterator[str]:
        yield from self.stuck()
        if not self._pools:
            yield "Starting."
        if self._redis_error:
            yield self._redis_error
        for pool, health in self._pools.items():
            if not health.has_loaded:
                yield f"The {pool.name} pool has no process that is running with its models."
