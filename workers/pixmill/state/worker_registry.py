"""Which worker processes are alive. Each reports itself to Redis every few seconds."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict
from redis import Redis, RedisError

from pixmill.stages import Queue, Stage

REPORT_SECONDS = 1.0
# A process that is silent for this long is considered dead.
SILENCE_SECONDS = 8.0
# The models digest of a process that runs no model.
ANY_MODELS = "any"


class ProcessInfo(BaseModel):
    """One process of a worker, which takes one batch of one queue at a time."""

    model_config = ConfigDict(frozen=True)

    worker: str
    pid: int
    stage: Queue
    device: str
    # host:port of its worker's metrics.
    metrics: str
    # Whether it leaves the cores to the analyze processes beside it while they have work.
    yields: bool = False
    # The digest of the models that it has loaded; None while it loads.
    models_digest: str | None = None
    # Why it cannot load them.
    error: str | None = None
    # Measured over its recent batches. None if those say nothing of the images to come.
    seconds_per_image: float | None = None
    # When it last reported, by Redis's clock.
    seen: float = 0

    @property
    def name(self) -> str:
        return f"{self.worker}:{self.pid}"


class WorkerRegistry:
    def __init__(self, redis: Redis, namespace: str) -> None:
        self._redis: Any = redis
        self._key = f"{namespace}processes"
        self._problems_key = f"{namespace}troubles"

    def report(self, process: ProcessInfo) -> None:
        seen = process.model_copy(update={"seen": self._redis.time()[0]})
        self._redis.hset(self._key, process.name, seen.model_dump_json())

    def alive(self) -> list[ProcessInfo]:
        (now, _), texts = self._redis.pipeline(transaction=False).time().hvals(self._key).execute()
        processes = [ProcessInfo.model_validate_json(text) for text in texts]
        with suppress(RedisError):  # One that refuses writes must still give the status.
            self.forget([one for one in processes if now - one.seen > SILENCE_SECONDS])
        return [process for process in processes if now - process.seen <= SILENCE_SECONDS]

    def forget(self, processes: list[ProcessInfo]) -> None:
        if processes:
            self._redis.hdel(self._key, *(process.name for process in processes))

    def report_problems(self, problems: Iterable[str]) -> None:
        """Publish what a dispatcher's or a worker's health check found, for `doctor` to show."""
        for problem in problems:
            self._redis.zadd(self._problems_key, {problem: self._redis.time()[0]})

    def problems(self) -> list[str]:
        self._redis.zremrangebyscore(self._problems_key, 0, self._redis.time()[0] - SILENCE_SECONDS)
        return list(self._redis.zrange(self._problems_key, 0, -1))


def ready(
    processes: list[ProcessInfo], queue: Stage | Queue, models_digest: str | None = None
) -> list[ProcessInfo]:
    """The processes that can take a batch of `queue` under the models in use."""
    digests = (models_digest or ANY_MODELS, ANY_MODELS)
    return [
        process
        for process in processes
        if process.stage == Queue(queue) and process.models_digest in digests
    ]
