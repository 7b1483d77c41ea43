"""`thresholds`: the untrained tagger's evidence for each word, with a threshold fitted to each.

The words are the labels. Their text vectors are stored, so that no worker has to encode them.
"""

from dataclasses import asdict
from functools import partial

import numpy as np

from pixmill_models import prompts
from pixmill_models.cards import Card, Weights
from pixmill_models.devices import Device
from pixmill_models.measures.tags import Marks
from pixmill_models.pixels import Vectors
from pixmill_models.roles import Tag
from pixmill_models.tagger import WordVectors
from pixmill_models.training import run as base
from pixmill_models.training.run import Learned, Run
from pixmill_models.training.thresholds import (
    Scores,
    most_tags,
    own_thresholds,
    score_margins,
    shared_threshold,
    tags_from,
)

FOLDS = 5
CAUTION = 0.1


class Options(base.Options):
    pass


def word_vectors(run: Run) -> WordVectors:
    return WordVectors.of(
        [label.replace("_", " ") for label in run.labels],
        backbone=run.backbone,
        prompt=prompts.WORD,
        device=run.context.device,
        progress=partial(run.context.progress, "Words"),
    )


def train(run: Run, options: Options) -> Learned:
    vectors = word_vectors(run)
    evidence, most = vectors.evidence(run.inputs), most_tags(is_exclusive=run.is_exclusive)

    def fitted(rows: Marks) -> Scores:
        shared = shared_threshold(evidence[rows], run.truth[rows], most=most)
        return own_thresholds(evidence[rows], run.truth[rows], shared=shared, caution=CAUTION)

    # For the card's scores, each image meets thresholds that were fitted without it.
    parts = run.deal(FOLDS)
    without = np.stack([fitted(parts != part) for part in range(FOLDS)])
    return Learned(
        weights=asdict(vectors) | {"thresholds": fitted(parts >= 0)},
        labels=run.labels,
        scores=score_margins(evidence - without[parts], run.truth, most=most),
        details={"most_tags": most},
    )


class Served:
    square = None

    def __init__(self, card: Card, weights: Weights, device: Device) -> None:
        self.name = card.model
        self._card = card
        self._vectors = WordVectors(words=weights["words"], reference=weights["reference"])
        self._thresholds = weights["thresholds"]

    def tag(self, vector: Vectors) -> list[Tag]:
        margins = self._vectors.evidence(vector) - self._thresholds
        return tags_from(margins, self._card.labels, most=self._card.details["most_tags"])
