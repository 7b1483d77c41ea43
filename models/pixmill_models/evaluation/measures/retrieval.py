"""Measures for retrieval. A hit is a gallery image that shares a label with the query."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pixmill_models.evaluation.measures.tags import LabelMatrix
from pixmill_models.pixels import Vectors

DEPTHS = (1, 5, 10, 20, 50, 100)
# How many of its best matches are kept for each query.
SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """The result of one query."""

    query: int
    # Over the whole gallery, divided by the number of possible hits.
    average_precision: float
    # One for each of DEPTHS. A gallery shorter than the depth counts as that deep.
    precision: NDArray[np.float64]
    recall: NDArray[np.float64]
    # The best matches' places in the gallery, and whether each is a hit.
    best: list[tuple[int, bool]]


def rank(
    queries: Vectors,
    query_labels: LabelMatrix,
    gallery: Vectors,
    gallery_labels: LabelMatrix,
    *,
    itself: list[int | None],
) -> list[Ranking]:
    """Rank the gallery by cosine for each query that can have a hit.

    `itself` is each query's own place in the gallery, if it has one, which is left out.
    """
    rankings = []
    for query, (vector, labels, own) in enumerate(zip(queries, query_labels, itself, strict=True)):
        order = np.argsort(-(gallery @ vector), kind="stable")
        order = order[order != own]
        hits = np.asarray(gallery_labels[:, labels].any(axis=1))[order]
        if hits.any():
            found, depths = hits.cumsum(), np.minimum(DEPTHS, len(hits))
            ranking = Ranking(
                query=query,
                average_precision=float((found[hits] / (np.flatnonzero(hits) + 1)).mean()),
                precision=found[depths - 1] / depths,
                recall=found[depths - 1] / found[-1],
                best=list(zip(order[:SHOWN].tolist(), hits[:SHOWN].tolist(), strict=True)),
            )
            rankings.append(ranking)
    return rankings


def score_rankings(rankings: list[Ranking]) -> dict[str, float]:
    scores = {"map": float(np.mean([one.average_precision for one in rankings]))}
    for measure in ("precision", "recall"):
        means = np.mean([getattr(one, measure) for one in rankings], axis=0).tolist()
        scores |= {f"{measure}_at_{n}": mean for n, mean in zip(DEPTHS, means, strict=True)}
    return scores
