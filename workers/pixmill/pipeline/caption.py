"""The caption stage, which adds a sentence to a record that has its tags."""

from functools import lru_cache, partial

from pixmill.app import App
from pixmill.pipeline.batch import Batch
from pixmill.pipeline.job import Job
from pixmill.pipeline.needs import needs_caption
from pixmill.pipeline.network import network_of
from pixmill.results import parts as results
from pixmill.results.config import Models
from pixmill.results.records import Caption
from pixmill.results.vectors import decode_vector
from pixmill.stages import Stage
from pixmill.state.entries import Mode, Outcome
from pixmill.training.catalog import load_choice
from pixmill.worker.layout import Pool
from pixmill_models.captioner import load_captioner
from pixmill_models.roles import Input
from pixmill_models.runtime.names import Role

# A change of tagger does not load the captioner again.
_load_captioner = lru_cache(maxsize=1)(load_captioner)


class CaptionWriter:
    def __init__(self, models: Models, pool: Pool, app: App) -> None:
        self.models = models
        if choice := models.chosen.get(Role.CAPTIONER):
            _load_captioner.cache_clear()
            captioner = load_choice(app.model_store, choice, pool.device)
        else:
            captioner = _load_captioner(
                models.captioner,
                prompt=models.caption_prompt,
                device=pool.device,
                precision=app.settings.precision,
                threads=pool.threads,
            )
        self._network = network_of(captioner, partial(results.caption, captioner), models, pool)
        self.group_size = self._network.batch_size

    def run(self, batch: Batch) -> None:
        for group in batch.ahead(self._fetch, group_size=self.group_size):
            for job, caption in batch.infer(self._network, group).items():
                batch.behind(job, self._write, caption, Outcome.DONE)

    def _fetch(self, job: Job) -> Input | None:
        """The image's pixels or its vector, unless it needs no model."""
        record = job.current_record()
        embedding = record and record.embedding_by(self.models.backbone.name)
        if not record or not embedding or record.failed_in(Stage.ANALYZE):
            job.wait_for(Stage.ANALYZE)
        elif not needs_caption(record, self.models, job.mode):
            if record.error:
                job.stay_failed(record.error)
            else:
                job.pass_on(record, Outcome.UNCHANGED)
        elif job.mode is Mode.VERIFY:
            job.wait_for(Stage.CAPTION)
        elif not job.mode.redoes(Stage.CAPTION) and (kept := record.caption_by(self._network.name)):
            self._write(job, kept, Outcome.RESTORED)
        elif square := self._network.square:
            return job.load([square], adding=True)[square]
        else:
            return decode_vector(embedding.vector)
        return None

    def _write(self, job: Job, caption: Caption, outcome: Outcome) -> None:
        job.pass_on(job.write(caption=caption), outcome)
