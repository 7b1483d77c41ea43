"""A process of the index queue. It takes batches of records, and may look after the index."""

import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from redis import RedisError

from pixmill.app import Mill
from pixmill.errors import PixmillError
from pixmill.index.maintenance import Upkeep
from pixmill.index.store import Index
from pixmill.index.writer import THREADS, Feeder
from pixmill.runtime.loops import backoff, repeat
from pixmill.state.worker_registry import ANY_PLAN, REPORT_SECONDS, Slot
from pixmill.worker.layout import Pool

log = logging.getLogger(__name__)


class IndexProcess:
    is_loading = False

    def __init__(self, mill: Mill, pool: Pool) -> None:
        self._mill = mill
        self._failed_batches = 0
        index = Index(mill)
        self._feeder = Feeder(mill, index, ThreadPoolExecutor(THREADS, "io"))
        upkeep = Upkeep(mill, index, self._feeder)
        slot = Slot(
            worker=pool.worker,
            pid=os.getpid(),
            stage=pool.queue,
            device="cpu",
            metrics=pool.metrics,
            plan=ANY_PLAN,
        )
        repeat("Reporting", lambda: mill.roster.report(slot), every=REPORT_SECONDS)
        repeat("Looking after the index", lambda: self._telling_errors(upkeep.run), every=1)

    def take_batch(self, slots: int) -> None:
        try:
            self._telling_errors(lambda: self._feeder.feed(wait=False))
            self._failed_batches = 0
        except (PixmillError, RedisError) as error:
            log.warning("Indexing: %s", error)
            time.sleep(backoff(self._failed_batches))
            self._failed_batches += 1

    def _telling_errors(self, work: Callable[[], object]) -> None:
        try:
            work()
        except PixmillError as error:
            self._mill.backlog.set_error(str(error))
            raise
