"""One process of a pool: it keeps its models loaded, reports that it lives, and takes batches."""

import gc
import logging
import os
from collections.abc import Callable

from pixmill.app import App
from pixmill.errors import PixmillError
from pixmill.pipeline.analyze import load_analyze
from pixmill.pipeline.caption import load_caption
from pixmill.pipeline.stage import LoadedStage, LoadOptions
from pixmill.results.config import Models
from pixmill.runtime.loops import repeat
from pixmill.stages import Stage
from pixmill.state.worker_registry import REPORT_SECONDS, ProcessInfo
from pixmill.worker.batches import BatchRunner
from pixmill.worker.layout import Pool

log = logging.getLogger(__name__)

LOADERS: dict[Stage, Callable[[Models, LoadOptions], LoadedStage]] = {
    Stage.ANALYZE: load_analyze,
    Stage.CAPTION: load_caption,
}


class Process:
    def __init__(self, app: App, pool: Pool) -> None:
        self._app = app
        self._pool = pool
        self._stage: LoadedStage | None = None
        self._runner = BatchRunner(app, pool, lambda: self._stage)
        self._models_digest: str | None = None
        self._load_error: str | None = None
        # Loading is outside any task, where no time limit can cut a first download short.
        repeat("Loading models", self._follow_config, every=0.5)
        repeat("Reporting", self._report, every=min(REPORT_SECONDS, app.settings.lease_seconds / 5))

    @property
    def is_loading(self) -> bool:
        return self._models_digest is None

    def take_batch(self, processes: int) -> None:
        self._runner.work(processes)

    def _follow_config(self) -> None:
        """Load the models in use, if they are not the ones loaded."""
        if self._app.ledger.models_digest() in (None, self._models_digest):
            return
        if (config := self._app.ledger.config()) is None:
            return
        models, stage = config.models, self._pool.stage
        self._stage = self._models_digest = None
        gc.unfreeze()
        options = LoadOptions(
            model_store=self._app.model_store,
            device=self._pool.device,
            precision=self._app.settings.precision,
            threads=self._pool.threads,
        )
        loaded = None
        try:
            if stage in models.stages:
                loaded = LOADERS[stage](models, options)
                log.info("Process %d has loaded its models for %s.", os.getpid(), stage)
        except Exception as error:
            self._load_error = f"Cannot load the models for {stage}: {error}".partition("\n")[0]
            raise PixmillError(self._load_error) from error
        if loaded:
            widths = {one.name: one.width for one in loaded.networks if one.width}
            self._app.records.widths.note(widths)
        self._stage = loaded
        # Or each full collection would walk all that the libraries have imported.
        gc.collect()
        gc.freeze()
        self._models_digest, self._load_error = models.models_digest, None
        self._report()

    def _report(self) -> None:
        self._runner.renew_leases()
        process = ProcessInfo(
            worker=self._pool.worker,
            pid=os.getpid(),
            stage=self._pool.queue,
            device=self._pool.device,
            metrics=self._pool.metrics,
            yields=self._pool.yields,
            models_digest=self._models_digest,
            error=self._load_error,
            seconds_per_image=self._runner.seconds_per_image,
        )
        self._app.workers.report(process)
