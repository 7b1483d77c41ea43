"""The analyze stage: one pass of the backbone gives an image its vector and its tags."""

import logging
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from pixmill.app import App
from pixmill.pipeline.batch import Batch
from pixmill.pipeline.job import Job
from pixmill.pipeline.needs import Results, standing_failure, still_good
from pixmill.pipeline.network import Network, network_of
from pixmill.pipeline.on_device import OnDevice
from pixmill.results.config import Models
from pixmill.results.parts import embed, tag
from pixmill.results.vectors import decode_vector
from pixmill.stages import Stage
from pixmill.state.entries import Mode, Outcome
from pixmill.training.catalog import load_choice, load_tagger
from pixmill.worker.layout import Pool
from pixmill_models.backbone import Precision, load_backbone
from pixmill_models.decoding.plain import PlainJpeg
from pixmill_models.networks.gpu.overlap import one_ahead
from pixmill_models.pixels import Pixels, Square
from pixmill_models.roles import Input
from pixmill_models.runtime.errors import ModelError
from pixmill_models.runtime.names import Role

log = logging.getLogger(__name__)

# A pass of the network empties the processor's caches, so the steps around it are cheaper in runs.
FEWEST_IN_A_GROUP = 4

# A change of tagger does not load the backbone again.
_load_backbone = lru_cache(maxsize=1)(load_backbone)


@dataclass(kw_only=True)
class Work:
    # What the record is to hold, by the name of the model. It starts with what is still good.
    results: Results
    lacking: list[Network[Any]]
    pixels: dict[Square, Pixels]
    # In place of `pixels`, until the device has made those of it.
    for_device: PlainJpeg | Pixels | None = None


Group = dict[Job, Work]


class Analyzer:
    def __init__(self, models: Models, pool: Pool, app: App) -> None:
        self.models = models
        tagger = load_tagger(app.model_store, models, pool.device)
        precision = app.settings.precision
        backbone = _load_backbone(
            models.backbone, device=pool.device, precision=precision, threads=pool.threads
        )
        self._embedders = [network_of(backbone, partial(embed, backbone), models, pool)]
        if choice := models.chosen.get(Role.EMBEDDER):
            second = load_choice(app.model_store, choice, pool.device)
            call = partial(embed, second)
            self._embedders.append(network_of(second, call, models, pool, step="embed"))
        self._tagger = network_of(tagger, partial(tag, tagger), models, pool, step="tag")
        # The backbone comes first, as the others may start from its vector.
        self._networks: list[Network[Any]] = [*self._embedders, self._tagger]
        self._outgoing = _outgoing_backbone(models, pool, precision)
        self.group_size = max(backbone.batch_size, FEWEST_IN_A_GROUP)
        decoder = app.settings.decoder
        is_on_device = decoder == "device" or (decoder == "auto" and pool.device == "cuda")
        self._on_device = OnDevice(backbone.square, pool.device) if is_on_device else None

    def run(self, batch: Batch) -> None:
        """Threads fetch and decode ahead of the networks, and write behind them."""
        groups = batch.ahead(self._fetch, group_size=self.group_size)
        if self._on_device:
            groups = one_ahead(self._decode(self._on_device, batch, one) for one in groups)
        with closing(groups):
            for group in groups:
                for job, work in self._infer(batch, group).items():
                    batch.behind(job, self._write, work.results, Outcome.DONE)

    def _fetch(self, job: Job) -> Work | None:
        """Find what the record lacks, and fetch the image only if that takes its pixels."""
        record = job.current_record()
        results = still_good(record, self.models, job.mode) if record else {}
        lacking = [network for network in self._networks if network.name not in results]
        if lacking:
            # So that a new image can be searched for at once, while the backbone is changing.
            lacking += [network for network in self._outgoing if network.name not in results]

        if record and (failure := standing_failure(record, Stage.ANALYZE, self.models, job.mode)):
            job.stay_failed(failure)
        elif record and not lacking and not record.failed_in(Stage.ANALYZE):
            if {one.model for one in record.embeddings or []} <= set(self.models.embedders):
                job.pass_on(record, Outcome.UNCHANGED)
            else:
                self._write(job, results, Outcome.TRIMMED)
        elif job.mode is Mode.VERIFY:
            job.wait_for(Stage.ANALYZE)
        else:
            return self._with_pixels(job, results, lacking)
        return None

    def _with_pixels(self, job: Job, results: Results, lacking: list[Network[Any]]) -> Work:
        seeing = [network for network in lacking if network.square]
        # Other networks take their pixels on the CPU, so then the image is decoded there.
        if self._on_device and seeing == self._embedders[:1]:
            image = job.load_for_device(self._on_device.square, adding=bool(results))
            return Work(results=results, lacking=lacking, pixels={}, for_device=image)
        squares = {network.square for network in seeing if network.square}
        pixels = job.load(squares, adding=bool(results)) if squares else {}
        return Work(results=results, lacking=lacking, pixels=pixels)

    def _decode(self, on_device: OnDevice, batch: Batch, group: Group) -> Group:
        waiting = {job: w.for_device for job, w in group.items() if w.for_device is not None}
        for job, pixels in on_device.decode(batch, waiting).items():
            group[job].pixels[on_device.square] = pixels
        for job in waiting:
            group[job].for_device = None  # or the batch would hold every file until it ends
        return {job: work for job, work in group.items() if job not in waiting or work.pixels}

    def _infer(self, batch: Batch, group: Group) -> Group:
        """Returns the images that no network failed for."""
        for network in [*self._networks, *self._outgoing]:
            needing = {job: work for job, work in group.items() if network in work.lacking}
            inputs = {job: self._input(network, work) for job, work in needing.items()}
            results = batch.infer(network, inputs)
            for job, result in results.items():
                group[job].results[network.name] = result
            group = {
                job: work for job, work in group.items() if job in results or job not in inputs
            }
        return group

    def _input(self, network: Network[Any], work: Work) -> Input:
        if network.square:
            return work.pixels[network.square]
        # The vector as it is stored, so that running a model on it later gives the same result.
        return decode_vector(work.results[self.models.backbone.name].vector)

    def _write(self, job: Job, results: Results, outcome: Outcome) -> None:
        embeddings = [results[name] for name in self.models.embedders if name in results]
        record = job.write(**job.facts, embeddings=embeddings, tags=results[self._tagger.name])
        job.pass_on(record, outcome)


def _outgoing_backbone(models: Models, pool: Pool, precision: Precision) -> list[Network[Any]]:
    """At most one. Its weights may be gone, and that must not hold up the change."""
    try:
        if models.outgoing:
            old = load_backbone(
                models.outgoing, device=pool.device, precision=precision, threads=pool.threads
            )
            return [network_of(old, partial(embed, old), models, pool, step="embed")]
    except ModelError as error:
        log.warning("New images cannot be searched for until the backbone has changed: %s", error)
    return []
