"""Scoring an embedder by retrieval."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from pixmill_models.evaluation.findings import MAX_MISTAKES, Findings, Mistake
from pixmill_models.evaluation.measures.retrieval import rank, score_rankings
from pixmill_models.evaluation.measures.tags import label_matrix
from pixmill_models.inputs import Context, Prepared
from pixmill_models.runtime.errors import ModelError


def evaluate_retrieval(
    queries: Sequence[Prepared], gallery: Sequence[Prepared], context: Context
) -> Findings:
    """Their inputs are the vectors. A query that is in the gallery too does not find itself."""
    places = {one.sha256: place for place, one in enumerate(gallery)}
    labels = sorted({label for one in queries for label in one.image.labels})
    rankings = rank(
        np.stack([one.input for one in queries]),
        label_matrix([one.image.labels for one in queries], labels),
        np.stack([one.input for one in gallery]),
        label_matrix([one.image.labels for one in gallery], labels),
        itself=[places.get(one.sha256) for one in queries],
    )
    if not rankings:
        raise ModelError(
            "No query shares a label with another image of the gallery. "
            "Give a --gallery with the same labels."
        )
    if unmatched := len(queries) - len(rankings):
        context.remark(f"Leaving out {unmatched:,} queries whose labels no gallery image has.")

    scores: dict[str, list[float]] = {}
    for ranking in rankings:
        for label in queries[ranking.query].image.labels:
            scores.setdefault(label, []).append(ranking.average_precision)
    flawed = [ranking for ranking in rankings if not all(hit for _, hit in ranking.best)]
    return Findings(
        digests=[queries[ranking.query].sha256 for ranking in rankings],
        measures=score_rankings(rankings),
        labels=[
            {"label": label, "images": len(scores[label]), "map": fmean(scores[label])}
            for label in sorted(scores, key=lambda label: fmean(scores[label]))
        ],
        mistakes=[
            Mistake(
                image=queries[ranking.query].image,
                notes=[("labels", ", ".join(queries[ranking.query].image.labels))],
                matches=tuple((gallery[place].image, hit) for place, hit in ranking.best),
            )
            for ranking in sorted(flawed, key=lambda one: one.average_precision)[:MAX_MISTAKES]
        ],
    )
