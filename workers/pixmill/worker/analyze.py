"""The analyze stage: one pass of the backbone gives an image its vector and its tags."""

from functools import lru_cache

from pixmill.config import Models
from pixmill.ledger.entries import Mode, Outcome
from pixmill.records import Embedding, Tag, Tags
from pixmill.settings import Settings
from pixmill.stages import Stage
from pixmill.vectors import decode_vector, encode_vector
from pixmill.worker.batch import Batch
from pixmill.worker.job import Job, standing_failure
from pixmill.worker.layout import Pool
from pixmill_models.backbone import load_backbone
from pixmill_models.pixels import Pixels, Vectors
from pixmill_models.tagger import Tagger, WordTagger

# A change of words does not load the backbone again.
_load_backbone = lru_cache(maxsize=1)(load_backbone)


class Analyzer:
    def __init__(self, models: Models, pool: Pool, settings: Settings) -> None:
        self.models = models
        self._tagger: Tagger = WordTagger(
            models.words, backbone=models.backbone, prompt=models.word_prompt, device=pool.device
        )
        self._backbone = _load_backbone(
            models.backbone, device=pool.device, precision=settings.precision, threads=pool.threads
        )
        self.group_size = self._backbone.batch_size
        # A network that loads but cannot run is a fault to report, not one to meet in each batch.
        self._backbone.embed([self._backbone.square.blank()])

    def run(self, batch: Batch) -> None:
        for jobs, pixels in batch.ahead(self._load, group_size=self.group_size):
            vectors = batch.infer(self._backbone.embed, pixels)
            for job, vector in zip(jobs, vectors, strict=True):
                batch.behind(job, self._write, vector)

    def _load(self, job: Job) -> Pixels | None:
        """Fetch and decode the image, unless its record spares it the backbone."""
        record = job.current_record()
        embedding = record and record.embedding_by(self._backbone.name)
        if job.mode.redoes(Stage.ANALYZE) or (record and record.failed_in(Stage.ANALYZE)):
            embedding = None

        if record and (failure := standing_failure(record, Stage.ANALYZE, job.mode)):
            job.stay_failed(failure)
        elif record and embedding and record.tags and record.tags.model == self._tagger.name:
            job.pass_on(record, self.models, Outcome.UNCHANGED)
        elif job.mode is Mode.LOOK:
            job.wait_for(Stage.ANALYZE)
        elif embedding:
            job.pass_on(job.write(tags=self._tags(embedding)), self.models, Outcome.DONE)
        else:
            return job.load(self._backbone.square)
        return None

    def _write(self, job: Job, vector: Vectors) -> None:
        embedding = Embedding(model=self._backbone.name, vector=encode_vector(vector))
        record = job.write(image=job.facts, embeddings=[embedding], tags=self._tags(embedding))
        job.pass_on(record, self.models, Outcome.DONE)

    def _tags(self, embedding: Embedding) -> Tags:
        # From the stored vector, so that tagging it again later gives the same scores.
        tags = self._tagger.tag(decode_vector(embedding.vector))
        items = [Tag(label=tag.label, score=tag.score) for tag in tags]
        return Tags(model=self._tagger.name, items=items)
