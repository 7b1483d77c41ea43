"""From labelled images to a trained model, by any method."""

import hashlib
import json
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import Timeout
from numpy.typing import NDArray

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.evaluation.measures.tags import label_matrix
from pixmill_models.inputs import Context, Extractor, prepare
from pixmill_models.methods import Method
from pixmill_models.pixels import Square
from pixmill_models.runtime.cache import cache_folder, lock_for
from pixmill_models.runtime.errors import ModelError, some
from pixmill_models.runtime.names import Role
from pixmill_models.sources import Labelled
from pixmill_models.training.cards import FORMAT, Card, Data, Trained, now
from pixmill_models.training.run import Options, Run, on_disk

MIN_IMAGES = 10
MIN_LABELLED = 3
FEW_EXAMPLES = 5
MAX_LABELS = 20_000
# The table of which image has which label is held in memory, several times over.
MAX_CELLS = 500_000_000
# The tensor with the start of each training image's SHA-256, by which `evaluate` finds overlap.
TRAINED_ON = "trained_on"


@dataclass(frozen=True, kw_only=True)
class Gathered:
    """Distinct images, sorted by digest, so that the order of the label file does not matter."""

    digests: list[str]
    inputs: NDArray[Any]
    labels: list[tuple[str, ...]]
    captions: list[tuple[str, ...]]

    @property
    def data(self) -> Data:
        described = json.dumps([self.digests, self.labels, self.captions]).encode()
        return Data(digest=hashlib.sha256(described).hexdigest(), images=len(self.digests))


@contextmanager
def training(
    method: Method,
    images: Sequence[Labelled],
    options: Options,
    *,
    name: str,
    backbone: Checkpoint,
    context: Context,
) -> Iterator[Trained]:
    """Train a model. Its checkpoints are kept until the block, which stores it, succeeds."""
    _check(method, images, context)
    form = method.form(options, context.device)
    gathered = gather(images, form or Extractor.of_backbone(backbone, context), context)
    labels = sorted({label for labels in gathered.labels for label in labels})
    _require_enough(method, gathered.labels)

    takes = None if form else backbone.name
    chosen = options.model_dump(mode="json")
    with _folder([FORMAT, method.name, chosen, takes, gathered.data.digest]) as folder:
        run = Run(
            inputs=gathered.inputs,
            labels=labels,
            truth=label_matrix(gathered.labels, labels),
            captions=gathered.captions,
            backbone=backbone,
            seed=options.seed,
            folder=folder,
            context=context,
        )
        learned = method.train(run, options)
        card = Card(
            name=name,
            method=method.name,
            role=method.role,
            labels=learned.labels,
            backbone=takes,
            options=chosen,
            details=learned.details,
            data=gathered.data,
            scores={measure: round(score, 4) for measure, score in learned.scores.items()},
            created=now(),
        )
        yield Trained.sealed(card, learned.weights | {TRAINED_ON: short_digests(gathered.digests)})


def gather(images: Sequence[Labelled], form: Square | Extractor, context: Context) -> Gathered:
    """Copies of one image become one example, so that none is both learned from and held out."""
    copies: dict[str, list[Labelled]] = {}
    arrived = None
    for one in prepare(images, form, context):
        if arrived is None:
            arrived = on_disk((len(images), *one.input.shape), one.input.dtype)
        if one.sha256 not in copies:
            arrived[len(copies)] = one.input
        copies.setdefault(one.sha256, []).append(one.image)
    assert arrived is not None
    digests = sorted(copies)
    inputs = on_disk((len(digests), *arrived.shape[1:]), arrived.dtype)
    inputs[np.argsort(np.argsort(list(copies)))] = arrived[: len(digests)]
    return Gathered(
        digests=digests,
        inputs=inputs,
        labels=[tuple(sorted({x for one in copies[d] for x in one.labels})) for d in digests],
        captions=[tuple(sorted({x for one in copies[d] for x in one.captions})) for d in digests],
    )


def short_digests(digests: Sequence[str]) -> NDArray[np.int64]:
    return np.array([int(digest[:15], 16) for digest in digests], np.int64)


def _check(method: Method, images: Sequence[Labelled], context: Context) -> None:
    """Say what is wrong with the labels, before any time is spent on the images."""
    counts = Counter(label for image in images for label in image.labels)
    _require_enough(method, [image.labels for image in images])
    few = [f"{label} ({count})" for label, count in sorted(counts.items()) if count < FEW_EXAMPLES]
    if few:
        names = some(few, most=50)
        context.remark(f"Too few examples to learn well (under {FEW_EXAMPLES}): {names}.")
    if len(counts) > MAX_LABELS or len(counts) * len(images) > MAX_CELLS:
        raise ModelError(
            f"{len(counts):,} labels on {len(images):,} images are too many. The limits are "
            f"{MAX_LABELS:,} labels, and {MAX_CELLS:,} for labels times images."
        )


def _require_enough(method: Method, images: Sequence[tuple[str, ...]]) -> None:
    """Refuse too little data. `images` holds each image's labels."""
    if len(images) < MIN_IMAGES:
        raise ModelError(
            f"Training needs {MIN_IMAGES} different images or more, not {len(images)}."
        )
    if method.role is Role.CAPTIONER:
        return
    if sum(map(bool, images)) < MIN_LABELLED:
        raise ModelError(
            f"Training needs {MIN_LABELLED} or more different images that have a label."
        )
    if len(set(images)) == 1:
        raise ModelError("Every image has the same labels. Add images that lack them.")
    if method.role is Role.EMBEDDER and len(set().union(*images)) < 2:
        raise ModelError(f"{method.name} needs two classes or more.")


@contextmanager
def _folder(identity: list[Any]) -> Iterator[Path]:
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
    folder = cache_folder() / "training" / digest[:16]
    try:
        lock = lock_for(folder).acquire(timeout=0)
    except Timeout:
        raise ModelError(
            "The same training is under way in another process. Wait for it, or stop it."
        ) from None
    with lock:
        folder.mkdir(exist_ok=True)
        yield folder
        shutil.rmtree(folder)
