"""The fleet's progress, as `pixmill status` and the web page report it."""

import time
from collections import Counter
from collections.abc import Iterator

from pydantic import BaseModel
from redis import RedisError

from pixmill.app import App
from pixmill.errors import redis_cause
from pixmill.results.config import Config
from pixmill.stages import Queue, Stage
from pixmill.state.entries import State
from pixmill.state.index_queue import IndexQueue
from pixmill.state.ledger import Ledger
from pixmill.state.server import try_writing
from pixmill.state.worker_registry import ProcessInfo, WorkerRegistry, ready

INDEX_STALL_SECONDS = 60


class StageStatus(BaseModel):
    waiting: int
    running: int
    failed: int
    # Worker processes with this stage's models loaded.
    processes: int
    # Their combined images a second. None until one has finished a batch.
    rate: float | None
    # To finish this stage's images, and those still in an earlier stage.
    seconds_left: float | None


class IndexStatus(BaseModel):
    # Changed records that searches do not show yet, and the seconds that the oldest has waited.
    waiting: int
    lag: float
    # Whether it has been compared with the records since it or Redis was last wiped.
    compared: bool
    processes: int
    # Grows whenever the index changes.
    updates: int
    # Whether its files may still hold deleted or replaced rows.
    needs_purge: bool
    error: str | None
    # The backbone that answers searches while the images get the vectors of a new one.
    outgoing: str | None


class Status(BaseModel):
    pending: int
    # Every stage in use has finished.
    done: int
    failed: int
    skipped: int
    # Gone from the image bucket. Their records stay until they come back, or until `prune`.
    missing: int
    # Older or cancelled images, which wait for a `scan`, and how many of them were cancelled.
    unscanned: int
    cancelled: int
    stages: dict[Stage, StageStatus]
    index: IndexStatus
    rate: float | None
    seconds_left: float | None
    paused: bool
    rate_limit: float | None
    workers: int
    # Why some workers cannot load their models.
    worker_errors: list[str]
    # Whether events or a listing may still add to `pending`.
    catching_up: bool
    # Why Redis refuses writes. Until that is over, new images are not counted.
    redis_error: str | None

    @property
    def is_idle(self) -> bool:
        return not self.pending and not self.catching_up and not self.redis_error


def read_status(app: App, prefix: str = "") -> Status:
    # Read events before the ledger, so that an image moving between them is not missed.
    has_events = bool(app.redis.exists(app.settings.events_key))
    config = app.ledger.config() or app.configs.read()
    is_listed, older = app.ledger.last_listing()
    counts = app.ledger.counts(prefix)
    processes = app.workers.alive()
    index = _index(app.index_queue, config, processes)

    def total(*states: State) -> int:
        return sum(counts[state, stage] for state in states for stage in Stage)

    stages = _stages(config, counts, processes) if config else {}
    times = [stage.seconds_left for stage in stages.values()]
    seconds_left = None if None in times else sum(filter(None, times))
    pending = total(State.WAITING, State.HELD)
    # The switch to a new backbone is followed by a pass that drops the old vectors.
    will_switch = index.outgoing and index.processes and not prefix and not total(State.CANCELLED)
    return Status(
        pending=pending,
        done=total(State.DONE),
        failed=total(State.FAILED),
        skipped=total(State.SKIPPED),
        unscanned=total(State.CANCELLED) + (0 if prefix else older),
        cancelled=total(State.CANCELLED),
        missing=total(State.MISSING),
        stages=stages,
        index=index,
        rate=pending / seconds_left if seconds_left else None,
        seconds_left=seconds_left,
        paused=bool(config and config.intake.paused),
        rate_limit=config.intake.rate if config else None,
        workers=len({process.worker for process in processes}),
        worker_errors=sorted({process.error for process in processes if process.error}),
        catching_up=has_events or not is_listed or bool(will_switch and not pending),
        redis_error=_refusal(app),
    )


def _refusal(app: App) -> str | None:
    try:
        try_writing(app.redis, app.namespace)
    except RedisError as error:
        return redis_cause(error)
    return None


def follow_index(
    ledger: Ledger, workers: WorkerRegistry, index_queue: IndexQueue
) -> Iterator[IndexStatus]:
    """Yield the status until the index has caught up, has stalled, or has no worker."""
    moment, last, stuck_since = index_queue.now_ms(), None, 0.0
    while not index_queue.is_through(moment):
        index = read_index_status(ledger, workers, index_queue)
        if not index.processes:
            return
        # A comparison with the records is slow and reports no progress, so it is not a stall.
        if index.updates != last or not (index.compared or index.error):
            last, stuck_since = index.updates, time.monotonic()
        if time.monotonic() - stuck_since > INDEX_STALL_SECONDS:
            return
        yield index
        time.sleep(0.1)


def read_index_status(
    ledger: Ledger, workers: WorkerRegistry, index_queue: IndexQueue
) -> IndexStatus:
    return _index(index_queue, ledger.config(), workers.alive())


def _index(
    index_queue: IndexQueue, config: Config | None, processes: list[ProcessInfo]
) -> IndexStatus:
    waiting, lag = index_queue.size()
    outgoing = config.models.outgoing if config else None
    return IndexStatus(
        waiting=waiting,
        lag=lag,
        compared=index_queue.compared() is not None,
        processes=len(ready(processes, Queue.INDEX)),
        updates=index_queue.updates(),
        needs_purge=index_queue.needs_purge(),
        error=index_queue.error(),
        outgoing=outgoing.name if outgoing else None,
    )


def _stages(
    config: Config, counts: Counter[tuple[State, Stage]], processes: list[ProcessInfo]
) -> dict[Stage, StageStatus]:
    stages = {}
    remaining = 0
    for stage in config.models.stages:
        remaining += counts[State.WAITING, stage] + counts[State.HELD, stage]
        serving = ready(processes, stage, config.models.models_digest)
        rate = sum(
            1 / process.seconds_per_image for process in serving if process.seconds_per_image
        )
        rate = 0 if config.intake.paused else min(rate, config.intake.rate or rate)
        stages[stage] = StageStatus(
            waiting=counts[State.WAITING, stage],
            running=counts[State.HELD, stage],
            failed=counts[State.FAILED, stage],
            processes=len(serving),
            rate=rate or None,
            seconds_left=remaining / rate if rate else None if remaining else 0,
        )
    return stages
