"""The analyze stage: one pass of the backbone gives an image its vector and its tags."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from pixmill.catalog import load_choice, load_tagger
from pixmill.config import Models
from pixmill.ledger.entries import Mode, Outcome
from pixmill.mill import Mill
from pixmill.records import Embedding, Record, Tag, Tags
from pixmill.stages import Stage
from pixmill.vectors import decode_vector, encode_vector
from pixmill.worker.batch import Batch
from pixmill.worker.job import Job, standing_failure
from pixmill.worker.layout import Pool
from pixmill.worker.network import Network, network_of
from pixmill_models.backbone import load_backbone
from pixmill_models.pixels import Pixels, Square, unit
from pixmill_models.roles import Embedder, Input, Role, Tagger

# A change of tagger does not load the backbone again.
_load_backbone = lru_cache(maxsize=1)(load_backbone)

Results = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Work:
    # What the record is to hold, by the name of the model. It starts with what is still good.
    results: Results
    pixels: dict[Square, Pixels]


class Analyzer:
    def __init__(self, models: Models, pool: Pool, mill: Mill) -> None:
        self.models = models
        tagger = load_tagger(mill.shelf, models, pool.device)
        precision = mill.settings.precision
        backbone = _load_backbone(
            models.backbone, device=pool.device, precision=precision, threads=pool.threads
        )
        self._embedders = [network_of(backbone, partial(_embed, backbone), models, pool)]
        if choice := models.chosen.get(Role.EMBEDDER):
            second = load_choice(mill.shelf, choice, pool.device)
            call = partial(_embed, second)
            self._embedders.append(network_of(second, call, models, pool, step="embed"))
        self._tagger = network_of(tagger, partial(_tag, tagger), models, pool, step="tag")
        # The backbone comes first, as the others may start from its vector.
        self._networks: list[Network[Any]] = [*self._embedders, self._tagger]
        self.group_size = backbone.batch_size

    def run(self, batch: Batch) -> None:
        for group in batch.ahead(self._load, group_size=self.group_size):
            for network in self._networks:
                inputs = {
                    job: self._input(network, work)
                    for job, work in group.items()
                    if network.name not in work.results
                }
                for job, result in batch.infer(network, inputs).items():
                    group[job].results[network.name] = result
                group = {job: work for job, work in group.items() if network.name in work.results}
            for job, work in group.items():
                batch.behind(job, self._write, work.results)

    def _load(self, job: Job) -> Work | None:
        """Find what the record lacks, and fetch the image only if that takes its pixels."""
        record = job.current_record()
        results = self._still_good(record) if record and not job.mode.redoes(Stage.ANALYZE) else {}
        lacking = [network for network in self._networks if network.name not in results]
        is_whole = record and not lacking and len(record.embeddings or []) == len(self._embedders)

        if record and (failure := standing_failure(record, Stage.ANALYZE, self.models, job.mode)):
            job.stay_failed(failure)
        elif record and is_whole and not record.failed_in(Stage.ANALYZE):
            job.pass_on(record, Outcome.UNCHANGED)
        elif job.mode is Mode.LOOK:
            job.wait_for(Stage.ANALYZE)
        else:
            squares = {network.square for network in lacking if network.square}
            pixels = job.load(squares, adding=bool(results)) if squares else {}
            return Work(results=results, pixels=pixels)
        return None

    def _still_good(self, record: Record) -> Results:
        # A failure that blames no model, beside results, is that of a redo that is still owed.
        is_owed = record.error and record.failed_in(Stage.ANALYZE) and not record.error.models
        if is_owed or not record.embedding_by(self.models.backbone.name):
            return {}
        tags = {record.tags.model: record.tags} if record.tags else {}
        return {**{one.model: one for one in record.embeddings or []}, **tags}

    def _input(self, network: Network[Any], work: Work) -> Input:
        if network.square:
            return work.pixels[network.square]
        # The vector as it is stored, so that running a model on it later gives the same result.
        return decode_vector(work.results[self.models.backbone.name].vector)

    def _write(self, job: Job, results: Results) -> None:
        embeddings = [results[network.name] for network in self._embedders]
        facts = {"image": job.facts} if job.facts else {}
        record = job.write(**facts, embeddings=embeddings, tags=results[self._tagger.name])
        job.pass_on(record, Outcome.DONE)


def _embed(embedder: Embedder, inputs: Sequence[Input]) -> list[Embedding]:
    vectors = unit(embedder.embed(inputs))
    return [Embedding(model=embedder.name, vector=encode_vector(vector)) for vector in vectors]


def _tag(tagger: Tagger, inputs: Sequence[Input]) -> list[Tags]:
    rows = ([Tag(label=tag.label, score=tag.score) for tag in tagger.tag(one)] for one in inputs)
    return [Tags(model=tagger.name, items=items) for items in rows]
