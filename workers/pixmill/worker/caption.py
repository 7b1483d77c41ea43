"""The caption stage, which adds a sentence to a record that has its tags."""

from functools import lru_cache

from pixmill.config import Models
from pixmill.ledger.entries import Mode, Outcome
from pixmill.records import Caption
from pixmill.settings import Settings
from pixmill.stages import Stage
from pixmill.worker.batch import Batch
from pixmill.worker.job import Job, needs_caption
from pixmill.worker.layout import Pool
from pixmill_models.captioner import load_captioner
from pixmill_models.pixels import Pixels

# A change of words does not load the captioner again.
_load_captioner = lru_cache(maxsize=1)(load_captioner)


class CaptionWriter:
    def __init__(self, models: Models, pool: Pool, settings: Settings) -> None:
        self.models = models
        self._captioner = _load_captioner(
            models.captioner, prompt=models.caption_prompt, device=pool.device, threads=pool.threads
        )
        self.group_size = self._captioner.batch_size
        # A network that loads but cannot run is a fault to report, not one to meet in each batch.
        self._captioner.caption([self._captioner.square.blank()])

    def run(self, batch: Batch) -> None:
        for jobs, pixels in batch.ahead(self._load, group_size=self.group_size):
            texts = batch.infer(self._captioner.caption, pixels)
            for job, text in zip(jobs, texts, strict=True):
                batch.behind(job, self._write, text)

    def _load(self, job: Job) -> Pixels | None:
        record = job.current_record()
        if record is None or record.tags is None or record.failed_in(Stage.ANALYZE):
            job.wait_for(Stage.ANALYZE)
        elif needs_caption(record, self.models, job.mode):
            if job.mode is not Mode.LOOK:
                return job.load(self._captioner.square)
            job.wait_for(Stage.CAPTION)
        elif record.error:
            job.stay_failed(record.error)
        else:
            job.pass_on(record, self.models, Outcome.UNCHANGED)
        return None

    def _write(self, job: Job, text: str) -> None:
        record = job.write(caption=Caption(model=self._captioner.name, text=text))
        job.pass_on(record, self.models, Outcome.DONE)
