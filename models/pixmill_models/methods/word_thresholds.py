"""`thresholds`: the untrained tagger's evidence for each word, with a threshold fitted to each.

The words are the labels. Their text vectors are stored, so that no worker has to encode them.
Related words, such as kinds of landscape, all score high on what they have in common. So part of
their mean evidence is subtracted from each, if that helps on held-out images.
"""

from dataclasses import asdict
from functools import partial

import numpy as np

from pixmill_models.evaluation.measures.tags import LabelMatrix
from pixmill_models.pixels import Vectors
from pixmill_models.roles import Tag
from pixmill_models.runtime.devices import Device
from pixmill_models.tagger import WordVectors, as_words
from pixmill_models.text import prompts
from pixmill_models.training import run as base
from pixmill_models.training.cards import Card, Weights
from pixmill_models.training.run import Learned, Run
from pixmill_models.training.thresholds import (
    Scores,
    most_tags,
    per_label_thresholds,
    score_margins,
    shared_threshold,
    tags_from,
)

FOLDS = 5
SHRINKAGE = 0.3
# Not all of the mean: an image that fits none of the words would then get the least bad one.
CONTRASTS = (0.0, 0.5)


class Options(base.Options):
    pass


def word_vectors(run: Run) -> WordVectors:
    return WordVectors.of(
        list(map(as_words, run.labels)),
        backbone=run.backbone,
        prompt=prompts.WORD,
        device=run.context.device,
        progress=partial(run.context.progress, "Words"),
    )


def contrasted(evidence: Scores, contrast: float) -> Scores:
    return evidence - contrast * evidence.mean(axis=-1, keepdims=True)


def train(run: Run, options: Options) -> Learned:
    vectors, parts = word_vectors(run), run.assign_folds(FOLDS)
    evidence, most = vectors.evidence(run.inputs), most_tags(is_exclusive=run.is_exclusive)

    def fitted(contrast: float, rows: LabelMatrix) -> Scores:
        scores, truth = contrasted(evidence[rows], contrast), run.truth[rows]
        shared = shared_threshold(scores, truth, most=most)
        return per_label_thresholds(scores, truth, shared=shared, shrinkage=SHRINKAGE)

    def held_out(contrast: float) -> dict[str, float]:
        """Cross-validate: score each image with thresholds that were fitted without it."""
        without = np.stack([fitted(contrast, parts != part) for part in range(FOLDS)])
        return score_margins(contrasted(evidence, contrast) - without[parts], run.truth, most=most)

    scores = {contrast: held_out(contrast) for contrast in CONTRASTS}
    best = max(scores, key=lambda contrast: scores[contrast]["f1"])
    return Learned(
        weights=asdict(vectors) | {"thresholds": fitted(best, parts >= 0)},
        labels=run.labels,
        scores=scores[best],
        details={"most_tags": most, "contrast": best},
    )


class Served:
    square = None

    def __init__(self, card: Card, weights: Weights, device: Device) -> None:
        self.name = card.model
        self._card = card
        self._vectors = WordVectors(words=weights["words"], reference=weights["reference"])
        self._thresholds = weights["thresholds"]

    def tag(self, vector: Vectors) -> list[Tag]:
        scores = contrasted(self._vectors.evidence(vector), self._card.details["contrast"])
        return tags_from(
            scores - self._thresholds, self._card.labels, most=self._card.details["most_tags"]
        )
