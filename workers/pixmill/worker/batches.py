"""Claiming batches, and running a few at once so that fetching, decoding and the models overlap."""

import logging
import os
import time
import uuid
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress

from redis import RedisError

from pixmill.app import App
from pixmill.celery_app import claiming_seconds
from pixmill.errors import redis_cause
from pixmill.pipeline.batch import Batch, Item
from pixmill.pipeline.metrics import StageMetrics
from pixmill.pipeline.run import run_batch
from pixmill.pipeline.stage import LoadedStage
from pixmill.runtime.loops import backoff
from pixmill.stages import Stage
from pixmill.state.entries import Priority
from pixmill.state.ledger import ClaimLimits
from pixmill.storage.concurrency import AT_ONCE
from pixmill.worker.layout import Pool
from pixmill.worker.pace import Pace
from pixmill_models.runtime.memory import is_out_of_memory

log = logging.getLogger(__name__)

# How often a busy process asks whether there is a batch that it has room for.
POLL_SECONDS = 0.2
# The squares of one batch, at three bytes a pixel.
MOST_PIXELS = 2**26
# At once, for each batch. A CPU needs no more, and each may be 16 MB.
CPU_DOWNLOADS = 4
# With no batch ended for this many times as long as one should take, the time left is not known.
OVERDUE = 3


class BatchRunner:
    def __init__(self, app: App, pool: Pool, stage: Callable[[], LoadedStage | None]) -> None:
        self._app = app
        self._pool = pool
        self._stage = stage
        # Then each batch under way keeps a core of its own busy.
        self._is_limited_by_decoding = pool.device == "cuda" and pool.stage is Stage.ANALYZE
        self._metrics = StageMetrics(pool.stage)
        self._threads = ThreadPoolExecutor(pool.batches + pool.live_batches, "batch")
        self._running: dict[Future[int], Batch] = {}
        self._pace = Pace()
        # Until when the busy time has been added to the pace.
        self._counted_at = 0.0
        self._failed_batches = 0
        # Halved when a batch runs out of memory. It grows back slowly.
        self._most_that_fit = app.settings.batch_size

    @property
    def seconds_per_image(self) -> float | None:
        """For the time left. None while storage hangs or fails."""
        expected, running = self._pace.expected, list(self._running.values())
        if expected and running:
            due = max(self._app.settings.batch_seconds, expected * len(running[0].items))
            if time.monotonic() - self._counted_at > OVERDUE * due:
                return None
        return None if self._failed_batches else expected

    def renew_leases(self) -> None:
        for batch in list(self._running.values()):
            if not self._app.ledger.renew(batch.name, self._app.settings.lease_seconds):
                batch.is_lost = True

    def work(self, processes: int) -> None:
        """One Celery task: run batches for a while, or until there are none to claim."""
        self._counted_at = time.monotonic()
        deadline = self._counted_at + claiming_seconds(self._app.settings)
        has_more = self._start_batch(processes, wait=0)
        while self._running:
            # What a short backlog has left is first offered to the other processes.
            self._collect(timeout=0 if has_more else POLL_SECONDS)
            may_go_on = time.monotonic() < deadline and not self._failed_batches
            has_more = may_go_on and self._start_batch(
                processes, wait=self._app.settings.batch_wait
            )
            if self._failed_batches and not self._running:
                time.sleep(backoff(self._failed_batches - 1))
        if time.monotonic() < deadline:
            self._pace.rest()

    def _start_batch(self, processes: int, *, wait: float) -> bool:
        """Returns whether to claim another at once."""
        stage = self._stage()
        try:
            if stage is None or not self._may_claim():
                # Another process may be free for the next message.
                time.sleep(0 if self._running else POLL_SECONDS)
                return False
            limits = self._limits(stage, processes, wait)
            batch = self._claim(stage, limits)
        except RedisError as error:
            log.warning("%s", redis_cause(error) or f"Cannot reach Redis: {error}")
            return False
        if batch is None:
            return False
        self._metrics.batch_size.observe(len(batch.items))
        self._metrics.batch_fill.observe(len(batch.items) / limits.most)
        self._running[self._threads.submit(self._run, batch, stage)] = batch
        return len(batch.items) >= (limits.fewest if self._is_limited_by_decoding else limits.most)

    def _may_claim(self) -> bool:
        pool = self._pool
        priorities = [batch.items[0].entry.priority for batch in self._running.values()]
        if len(priorities) >= pool.batches + pool.live_batches or Priority.SUSPECT in priorities:
            return False
        # A pool that yields still takes its first batch, which tells how long the rest will take.
        yields = pool.yields and self._pace.recent and self._app.ledger.claimable(Stage.ANALYZE)[0]
        return not (yields or pool.stop_file.exists())

    def _limits(self, stage: LoadedStage, processes: int, wait: float) -> ClaimLimits:
        """A batch is sized to take `batch_seconds`. The first is one image, to time it."""
        settings, network, most = self._app.settings, stage.networks[0], 1
        if seconds := self._pace.recent:
            in_time = round(settings.batch_seconds / seconds / self._pool.batches)
            pixels = sum(one.square.side**2 for one in stage.networks if one.square)
            most = max(in_time, min(network.batch_size, 4))
            most = max(
                1,
                min(most, settings.batch_size, self._most_that_fit, MOST_PIXELS // max(1, pixels)),
            )
        if self._is_limited_by_decoding:
            processes *= self._pool.batches  # so that the last batches of a backlog end together
        return ClaimLimits(
            most=most,
            processes=processes,
            fewest=max(1, min(most, network.batch_size) // 4),
            wait=wait,
            is_idle=not self._running,
            live_only=len(self._running) >= self._pool.batches,
        )

    def _claim(self, stage: LoadedStage, limits: ClaimLimits) -> Batch | None:
        app, name = self._app, f"{self._pool.worker}:{uuid.uuid4().hex[:8]}"
        digest, lease = stage.models_digest, app.settings.lease_seconds
        entries = app.ledger.claim(
            name, self._pool.stage, limits, models_digest=digest, lease=lease
        )
        # A wipe since the claim has ended the batch.
        if not entries or (config := app.ledger.config()) is None:
            return None
        return Batch(
            name=name,
            items=[Item(entry, entry.mode) for entry in entries],
            intake=config.intake,
            settings=app.settings,
            ledger=app.ledger,
            images=app.images,
            records=app.records,
            metrics=self._metrics,
            downloads=AT_ONCE if self._pool.gpu else CPU_DOWNLOADS,
        )

    def _run(self, batch: Batch, stage: LoadedStage) -> int:
        try:
            return run_batch(batch, stage)
        except RedisError as error:
            log.warning("%s", redis_cause(error) or f"Cannot reach Redis: {error}")
            self._release(batch)
        except Exception as error:
            batch.log(batch.items[0], "is abandoned with its whole batch.", error=error)
            if is_out_of_memory(error):
                self._most_that_fit = len(batch.items) // 2
                self._release(batch)
            elif _is_sound(stage):
                # So the fault is in an image or its record. Each is tried alone, to find which.
                with suppress(RedisError):
                    keys = [item.key for item in batch.items]
                    self._app.ledger.complete(batch.name, {}, suspects=keys)
            else:
                self._restart(batch, stage)
        return 0

    def _restart(self, batch: Batch, stage: LoadedStage) -> None:
        """End this process. The next one loads the models afresh, or reports that it cannot."""
        # On a device one image can fail a group. There the leases lapse, so each is tried alone.
        if self._pool.device == "cpu" and not stage.tensor_device:
            self._release(batch, *self._running.values())
        os._exit(1)

    def _release(self, *batches: Batch) -> None:
        with suppress(RedisError):
            for batch in batches:
                self._app.ledger.release(batch.name)

    def _collect(self, *, timeout: float) -> None:
        for future in wait(self._running, timeout, FIRST_COMPLETED).done:
            batch, now, completed = self._running.pop(future), time.monotonic(), future.result()
            if completed:
                decoded = sum(bool(item.squares and not item.error) for item in batch.items)
                self._pace.add(now - self._counted_at, completed=completed, decoded=decoded)
                self._most_that_fit += 1
            self._counted_at = now
            self._failed_batches = 0 if completed else self._failed_batches + 1


def _is_sound(stage: LoadedStage) -> bool:
    """Whether the models still run. A device never counts as sound: its buffers are not tried."""
    if stage.tensor_device:
        return False
    try:
        for network in stage.networks:
            network.try_out()
    except Exception:
        return False
    return True
