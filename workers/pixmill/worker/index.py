"""A process of the index queue. It writes batches of rows, and may maintain the index."""

import logging
import os
import time
from collections.abc import Callable

from redis import RedisError

from pixmill.app import App
from pixmill.errors import PixmillError
from pixmill.index.maintenance import Maintenance
from pixmill.index.rebuilding import open_writer
from pixmill.index.store import Index
from pixmill.index.verification import Verification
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
        self._writer = open_writer(app, index)
        maintenance = Maintenance(app, index, self._writer)
        verification = Verification(app, index, self._writer)
        process = ProcessInfo(
            worker=pool.worker,
            pid=os.getpid(),
            stage=pool.queue,
            device="cpu",
            metrics=pool.metrics,
            models_digest=ANY_MODELS,
        )
        repeat("Reporting", lambda: app.workers.report(process), every=REPORT_SECONDS)
        repeat("Maintaining the index", lambda: self._reporting_errors(maintenance.run), every=1)
        repeat("Verifying the index", lambda: self._reporting_errors(verification.run), every=1)

    def take_batch(self, processes: int) -> None:
        try:
            self._reporting_errors(lambda: self._writer.write_batch(wait=False))
            self._failed_batches = 0
        except (PixmillError, RedisError) as error:
            log.warning("Indexing: %s", error)
            time.sleep(backoff(self._failed_batches))
            self._failed_batches += 1

    def _reporting_errors(self, work: Callable[[], object]) -> None:
        try:
            work()
        except PixmillError as error:
            self._app.index_queue.set_error(str(error))
            raise
