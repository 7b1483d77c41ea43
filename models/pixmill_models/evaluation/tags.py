"""Scoring a tagger."""

from collections.abc import Iterable
from dataclasses import asdict

import numpy as np

from pixmill_models.evaluation.findings import MAX_MISTAKES, Findings, Mistake
from pixmill_models.evaluation.measures.tags import by_label, label_matrix, score_tags
from pixmill_models.inputs import Prepared
from pixmill_models.roles import Tagger
from pixmill_models.runtime.errors import ModelError


def evaluate_tags(tagger: Tagger, prepared: Iterable[Prepared]) -> Findings:
    images, digests, given = [], [], []
    for one in prepared:
        images.append(one.image)
        digests.append(one.sha256)
        given.append({tag.label.lower() for tag in tagger.tag(one.input)})
    truth = [set(image.labels) for image in images]
    if not (labels := sorted(set().union(*truth))):
        raise ModelError("None of these images has a label.")

    true = label_matrix(truth, labels)
    precision, recall, f1 = by_label(label_matrix(given, labels), true).tolist()
    counts = true.sum(axis=0).tolist()
    errors = np.array([len(ours ^ theirs) for ours, theirs in zip(given, truth, strict=True)])
    worst = np.argsort(-errors, kind="stable")[: min(MAX_MISTAKES, np.count_nonzero(errors))]
    return Findings(
        digests=digests,
        measures=asdict(score_tags(given, truth)),
        labels=[
            {"label": labels[i], "images": counts[i]}
            | {"precision": precision[i], "recall": recall[i], "f1": f1[i]}
            for i in sorted(range(len(labels)), key=lambda i: (f1[i], -counts[i]))
        ],
        mistakes=[Mistake(image=images[i], notes=_notes(given[i], truth[i])) for i in worst],
    )


def _notes(given: set[str], truth: set[str]) -> list[tuple[str, str]]:
    kinds = {"missed": truth - given, "wrong": given - truth, "right": given & truth}
    return [(kind, ", ".join(sorted(labels))) for kind, labels in kinds.items() if labels]
