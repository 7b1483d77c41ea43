"""Thresholds for a tagger's scores, fitted so that they also help on images not yet seen.

The best Matthews correlation on a few hundred images is mostly noise. So each image's prediction
is softened near the threshold, and each label's threshold is shrunk towards the shared one. The
fewer examples a label has, the stronger the shrinkage.
"""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from numpy.typing import NDArray

from pixmill_models.evaluation.measures.tags import LabelMatrix, score_matrix
from pixmill_models.roles import Tag
from pixmill_models.tagger import MAX_TAGS

# (images, labels), on a scale like that of logits.
Scores = NDArray[np.float32]

SOFTNESS = 0.25


def shared_threshold(scores: Scores, truth: LabelMatrix, *, most: int) -> float:
    """The one threshold with the best F1, among quantiles of the scores."""
    shares = np.minimum(truth.mean() * np.geomspace(1 / 4, 8, 41), 0.95)
    candidates = np.quantile(scores, 1 - shares)
    allowed = _among_best(scores, most)
    f1 = [score_matrix(allowed & (scores >= one), truth).f1 for one in candidates]
    # Of several that do equally well, the middle one has the most room on either side.
    smooth = np.convolve(np.pad(f1, 1, "edge"), [0.25, 0.5, 0.25], "valid")
    best = candidates[smooth == smooth.max()]
    return float(best.min() + best.max()) / 2


def per_label_thresholds(
    scores: Scores,
    truth: LabelMatrix,
    *,
    shared: float,
    shrinkage: float,
    candidates: Sequence[float] | None = None,
) -> Scores:
    """(labels,). Moving one by 1 must gain `shrinkage / examples` in Matthews correlation."""
    tried = np.array(candidates or shared + np.linspace(-3, 3, 61), np.float32)
    examples = np.minimum(truth.sum(axis=0), (~truth).sum(axis=0))
    merits = [
        _matthews(sigmoid((scores - one) / SOFTNESS), truth)
        - shrinkage * (one - shared) ** 2 / np.maximum(examples, 0.5)
        for one in tried
    ]
    return tried[np.argmax(merits, axis=0)]


def tags_from(margins: Scores, labels: Sequence[str], *, most: int) -> list[Tag]:
    """`margins` are (labels,) scores minus thresholds. A tag that just passes scores 0.5."""
    passing = np.flatnonzero(margins >= 0)
    best = passing[np.argsort(-margins[passing], kind="stable")[:most]]
    return [Tag(labels[one], round(float(sigmoid(margins[one])), 3)) for one in best]


def most_tags(*, is_exclusive: bool) -> int:
    return 1 if is_exclusive else MAX_TAGS


def score_margins(margins: Scores, truth: LabelMatrix, *, most: int) -> dict[str, float]:
    return asdict(score_matrix(_among_best(margins, most) & (margins >= 0), truth))


def sigmoid(x: Scores) -> Scores:
    return (1 + np.tanh(x / 2)) / 2


def _among_best(scores: Scores, most: int) -> LabelMatrix:
    return scores >= np.sort(scores, axis=1)[:, -min(most, scores.shape[1]), None]


def _matthews(predicted: Scores, truth: LabelMatrix) -> Scores:
    given, wanted = predicted.mean(axis=0), truth.mean(axis=0)
    spread = np.sqrt(given * (1 - given) * wanted * (1 - wanted))
    return np.divide((predicted * truth).mean(axis=0) - given * wanted, np.maximum(spread, 1e-6))
