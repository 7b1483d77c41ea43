"""A process of the index queue. It takes batches of records, and may look after the index."""

import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from redis import RedisError

from pixmill.app import App
from pixmill.errors import PixmillError
from pixmill.index.maintenance import Maintenance
from pixmill.index.store import Index
from pixmill.index.writer import THREADS, IndexWriter
from pixmill.runtime.loops import backoff, repeat
from pixmill.state.worker_registry import ANY_MODELS, REPORT_SECONDS, ProcessInfo
from pixmill.worker.layout import Pool

log = logging.getLogger(__name__)


class IndexProcess:
    is_loading = False

    def __init__(self, app: App, pool: Pool) -> None:
        self._app = app
        self._failed_batches = 0
        index = Index(app)
        self._writer = IndexWriter(app, index, ThreadPoolExecutor(THREADS, "io"))
        maintenance = Maintenance(app, index, self._writer)
        process = ProcessInfo(
            worker=pool.worker,
            pid=os.getpid(),
            stage=pool.queue,
            device="cpu",
            metrics=pool.metrics,
            models_digest=ANY_MODELS,
        )
        repeat("Reporting", lambda: app.workers.report(process), every=REPORT_SECONDS)
        repeat("Looking after the index", lambda: self._telling_errors(maintenance.run), every=1)

    def take_batch(self, processes: int) -> None:
        try:
            self._telling_errors(lambda: self._writer.feed(wait=False))
            self._failed_batches = 0
        except (PixmillError, RedisError) as error:
            log.warning("Indexing: %s", error)
            time.sleep(backoff(self._failed_batches))
            self._failed_batches += 1

    def _telling_errors(self, work: Callable[[], object]) -> None:
        try:
            work()
        except PixmillError as error:
            self._app.index_queue.set_error(str(error))
            raise
