"""Measures for tags."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# (images, labels): whether each image has each label.
LabelMatrix = NDArray[np.bool_]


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


def label_matrix(images: Sequence[Collection[str]], labels: Sequence[str]) -> LabelMatrix:
    """Tags that are not among `labels` are left out."""
    columns = {label: column for column, label in enumerate(labels)}
    result = np.zeros((len(images), len(labels)), bool)
    for row, tags in zip(result, images, strict=True):
        row[[columns[tag] for tag in tags if tag in columns]] = True
    return result


def by_label(predicted: LabelMatrix, true: LabelMatrix) -> NDArray[np.float64]:
    """(3, labels): precision, recall and F1."""
    hits, given, wanted = (predicted & true).sum(axis=0), predicted.sum(axis=0), true.sum(axis=0)
    return np.divide(hits, np.maximum([given, wanted, (given + wanted) / 2], 0.5))


def score_matrix(predicted: LabelMatrix, true: LabelMatrix) -> TagScores:
    """The means are over the labels that some image has."""
    precision, recall, mean_f1 = (
        by_label(predicted, true)[:, true.any(axis=0)].mean(axis=1).tolist()
    )
    return TagScores(
        precision=precision,
        recall=recall,
        f1=2 * precision * recall / (precision + recall) if recall else 0.0,
        mean_f1=mean_f1,
        cmd=float((predicted == true).all(axis=1).mean()),
    )


def score_tags(given: Sequence[Collection[str]], truth: Sequence[Collection[str]]) -> TagScores:
    """Compare each image's tags with its true ones."""
    labels = sorted({label for tags in (*given, *truth) for label in tags})
    return score_matrix(label_matrix(given, labels), label_matrix(truth, labels))
