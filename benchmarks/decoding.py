"""CPU time for a camera JPEG from the socket to pixels, against simplejpeg and SHA-256 alone.

Pixmill's side is the pipeline's own fetch and decode steps on a real MinIO, which end with the
backbone's square and the fingerprint. The other side is given the bytes in memory, and decodes
them at an eighth of their size.
"""

import hashlib
import time
from argparse import Namespace
from collections.abc import Callable
from itertools import cycle, islice
from types import SimpleNamespace

import simplejpeg

from benchmarks.bench import new_fleet, put_all, ratios, spread
from benchmarks.photos import camera_files
from harness.rig import Fleet
from pixmill.pipeline.analyze import AnalyzeNeeds
from pixmill.pipeline.batch import Batch, Item
from pixmill.pipeline.decode import decode
from pixmill.pipeline.fetch import fetch
from pixmill.pipeline.metrics import StageMetrics
from pixmill.pipeline.plan import plan
from pixmill.pipeline.stage import LoadedStage
from pixmill.stages import Stage
from pixmill.state.entries import Mode
from pixmill.state.ledger import ClaimLimits
from pixmill_models.networks.siglip import input_square


def through_the_pipeline(fleet: Fleet, keys: list[str]) -> Callable[[], None]:
    app, config = fleet.app, fleet.app.configure()
    backbone = config.models.backbone
    network = SimpleNamespace(
        name=backbone.name, square=input_square(backbone), takes_tensors=False
    )
    stage = LoadedStage(
        AnalyzeNeeds(config.models, tagger="tagger"), [network], "cpu", describes=True
    )
    app.ledger.revisit(keys, Mode.WORK)
    limits = ClaimLimits(most=len(keys))
    entries = app.ledger.claim(
        "b", Stage.ANALYZE, limits, models_digest=stage.models_digest, lease=60
    )

    def once() -> None:
        batch = Batch(
            name="b",
            items=[Item(entry, entry.mode) for entry in entries],
            intake=config.intake,
            settings=app.settings,
            ledger=app.ledger,
            images=app.images,
            records=app.records,
            metrics=StageMetrics(Stage.ANALYZE),
        )
        for item in batch.items:
            item.follow(plan(stage.needs, None, item.mode))
        for files in fetch(batch, batch.items):
            decode(batch, stage, files)
        assert all(item.squares and item.sha256 for item in batch.items)

    return once


def bare(jpegs: list[bytes]) -> None:
    for jpeg in jpegs:
        hashlib.sha256(jpeg).hexdigest()
        height, width, *_ = simplejpeg.decode_jpeg_header(jpeg)
        simplejpeg.decode_jpeg(
            jpeg, min_height=-(-height // 8), min_width=-(-width // 8), strict=False
        )


def cpu_ms(work: Callable[[], None], count: int) -> float:
    started = time.process_time()
    work()
    return 1000 * (time.process_time() - started) / count


def run(options: Namespace) -> None:
    jpegs = list(islice(cycle(camera_files(options.images)), 60))
    keys, ours, theirs = [f"{n}.jpg" for n in range(len(jpegs))], [], []
    with new_fleet(batch_seconds=60) as fleet:
        put_all(fleet, zip(keys, jpegs, strict=True))
        (pipeline := through_the_pipeline(fleet, keys))()
        for _ in range(3 * options.rounds):
            ours.append(cpu_ms(pipeline, len(jpegs)))
            theirs.append(cpu_ms(lambda: bare(jpegs), len(jpegs)))
    print(f"  JPEGs of {sum(map(len, jpegs)) / len(jpegs) / 1e6:.1f} MB on average")
    print(f"  Pixmill                 {spread(ours)} ms")
    print(f"  simplejpeg and SHA-256  {spread(theirs)} ms")
    print(f"  ratio                   {ratios(ours, theirs)}")
