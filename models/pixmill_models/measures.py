"""Measures of quality."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, kw_only=True)
class TagScores:
    # Both are means over the labels. A label that is never given has a precision of 0.
    precision: float
    recall: float
    # The harmonic mean of those two means, as is usual for Corel 5K.
    f1: float
    # The mean of each label's own F1.
    mean_f1: float
    # The share of images whose tags are exactly right.
    cmd: float


def score_tags(
    given: Sequence[Collection[str]], truth: Sequence[Collection[str]], labels: Sequence[str]
) -> TagScores:
    """Compare each image's tags with its true ones, over `labels`."""
    said, true = (
        np.array([[label in tags for label in labels] for tags in images])
        for images in (given, truth)
    )
    hits = (said & true).sum(axis=0)
    precision = float(np.mean(hits / np.maximum(said.sum(axis=0), 1)))
    recall = float(np.mean(hits / np.maximum(true.sum(axis=0), 1)))
    return TagScores(
        precision=precision,
        recall=recall,
        f1=2 * precision * recall / (precision + recall) if hits.any() else 0.0,
        mean_f1=float(np.mean(2 * hits / np.maximum(said.sum(axis=0) + true.sum(axis=0), 1))),
        cmd=float((said == true).all(axis=1).mean()),
    )
