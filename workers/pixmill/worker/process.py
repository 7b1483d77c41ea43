"""One process of a pool: it keeps its models loaded, reports that it lives, and takes batches."""

import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Protocol

from redis import RedisError

from pixmill.app import App
from pixmill.errors import PixmillError
from pixmill.pipeline.analyze import Analyzer
from pixmill.pipeline.batch import Batch
from pixmill.pipeline.caption import CaptionWriter
from pixmill.pipeline.metrics import BATCH_FILL, BATCH_SIZE, start_at_zero
from pixmill.results.config import Models
from pixmill.runtime.loops import backoff, repeat
from pixmill.stages import Stage
from pixmill.state.worker_registry import REPORT_SECONDS, ProcessInfo
from pixmill.worker.layout import Pool
from pixmill_models.runtime.memory import is_out_of_memory

log = logging.getLogger(__name__)


class Handler(Protocol):
    """A stage's models, and what it does with them. Making one loads them."""

    models: Models
    # How many images its network takes at once.
    group_size: int

    def run(self, batch: Batch) -> None: ...


HANDLERS: dict[Stage, Callable[[Models, Pool, App], Handler]] = {
    Stage.ANALYZE: Analyzer,
    Stage.CAPTION: CaptionWriter,
}


class Process:
    def __init__(self, app: App, pool: Pool) -> None:
        self._app = app
        self._pool = pool
        self._threads = ThreadPoolExecutor(pool.io_threads, "io")
        self._handler: Handler | None = None
        self._models_digest: str | None = None
        self._load_error: str | None = None
        self._batch: Batch | None = None
        self._seconds_per_image: float | None = None
        self._failed_batches = 0
        start_at_zero(pool.stage)
        # Loading is outside any task, where no time limit can cut a first download short.
        repeat("Loading models", self._follow_config, every=0.5)
        repeat("Reporting", self._report, every=min(REPORT_SECONDS, app.settings.lease_seconds / 5))

    @property
    def is_loading(self) -> bool:
        return self._models_digest is None

    def take_batch(self, processes: int) -> None:
        handler = self._handler
        try:
            if handler is None or self._should_yield():
                # Another process may be free for the next message.
                time.sleep(0.25)
                return
            # A fast device is through a full batch sooner than the next message can come.
            settings = self._app.settings
            deadline = time.monotonic() + settings.batch_seconds / 2
            while batch := self._claim(handler, processes):
                self._run(handler, batch)
                if batch.settled < settings.batch_size or time.monotonic() > deadline:
                    return
        except RedisError as error:
            log.warning("Cannot reach Redis: %s", error)

    def _should_yield(self) -> bool:
        # The first batch is not held back: it tells how long the rest will take.
        if not self._pool.yields or self._seconds_per_image is None:
            return False
        return self._app.ledger.claimable(Stage.ANALYZE)[0] > 0

    def _claim(self, handler: Handler, processes: int) -> Batch | None:
        settings, stage = self._app.settings, self._pool.stage
        # Sized in seconds, in whole calls of the network. The first is one image, to time it.
        most = 1
        if self._seconds_per_image:
            groups = settings.batch_seconds / self._seconds_per_image / handler.group_size
            most = min(settings.batch_size, max(1, round(groups)) * handler.group_size)
        name = f"{self._pool.worker}:{uuid.uuid4().hex[:8]}"
        entries = self._app.ledger.claim(
            name,
            stage,
            models_digest=handler.models.models_digest,
            most=most,
            processes=processes,
            lease=settings.lease_seconds,
        )
        if not entries:
            return None
        BATCH_SIZE.labels(stage).observe(len(entries))
        BATCH_FILL.labels(stage).observe(len(entries) / most)
        return Batch(
            self._app, self._pool, self._threads, name=name, entries=entries, models=handler.models
        )

    def _run(self, handler: Handler, batch: Batch) -> None:
        started = time.monotonic()
        self._batch = batch
        try:
            with batch, self._suspecting(batch):
                handler.run(batch)
        except RedisError:
            raise
        except Exception as error:
            # The network fails even on a blank input, so no image is to blame.
            log.exception("Batch %s was handed back.", batch.name, extra={"batch": batch.name})
            if not is_out_of_memory(error):
                os._exit(1)  # A new process loads the models afresh.
        finally:
            self._batch = None

        if batch.settled:
            self._failed_batches = 0
            latest = (time.monotonic() - started) / batch.settled
            self._seconds_per_image = 0.6 * (self._seconds_per_image or latest) + 0.4 * latest
        else:
            time.sleep(backoff(self._failed_batches))
            self._failed_batches += 1

    @contextmanager
    def _suspecting(self, batch: Batch) -> Iterator[None]:
        """A JPEG can spoil a GPU for its process. If that keeps its batch, each is tried alone."""
        try:
            yield
        except RuntimeError as error:
            if self._pool.device == "cuda" and not is_out_of_memory(error):
                log.exception("The GPU failed in %s.", batch.name, extra={"batch": batch.name})
                os._exit(1)
            raise

    def _follow_config(self) -> None:
        """Load the models in use, if they are not the ones loaded."""
        if self._app.ledger.models_digest() in (None, self._models_digest):
            return
        config = self._app.ledger.config()
        if config is None:
            return
        models, stage = config.models, self._pool.stage
        self._handler = self._models_digest = None
        try:
            if stage in models.stages:
                self._handler = HANDLERS[stage](models, self._pool, self._app)
                log.info("Process %d has loaded its models for %s.", os.getpid(), stage)
        except Exception as error:
            self._load_error = f"Cannot load the models for {stage}: {error}".partition("\n")[0]
            raise PixmillError(self._load_error) from error
        self._models_digest, self._load_error = models.models_digest, None
        self._report()

    def _report(self) -> None:
        if batch := self._batch:
            batch.renew()
        process = ProcessInfo(
            worker=self._pool.worker,
            pid=os.getpid(),
            stage=self._pool.queue,
            device=self._pool.device,
            metrics=self._pool.metrics,
            yields=self._pool.yields,
            models_digest=self._models_digest,
            error=self._load_error,
            seconds_per_image=self._seconds_per_image,
        )
        self._app.workers.report(process)
