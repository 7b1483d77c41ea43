"""Scoring a captioner."""

import time
from collections.abc import Iterable
from itertools import islice

import numpy as np

from pixmill_models.evaluation.findings import MAX_MISTAKES, Findings, Mistake
from pixmill_models.evaluation.measures.captions import cider, score_captions
from pixmill_models.inputs import Prepared
from pixmill_models.roles import Captioner
from pixmill_models.runtime.memory import in_parts


def evaluate_captions(captioner: Captioner, prepared: Iterable[Prepared]) -> Findings:
    images, digests, written, seconds = [], [], [], 0.0
    coming = iter(prepared)
    while group := list(islice(coming, captioner.batch_size)):
        images += [one.image for one in group]
        digests += [one.sha256 for one in group]
        started = time.perf_counter()
        written += in_parts(captioner.caption, [one.input for one in group])
        seconds += time.perf_counter() - started
    references = [image.captions for image in images]
    worst = np.argsort(cider(written, references), kind="stable")[:MAX_MISTAKES]
    return Findings(
        digests=digests,
        measures=score_captions(written, references)
        | {"captions_per_second": len(images) / seconds},
        labels=[],
        mistakes=[
            Mistake(
                image=images[i],
                notes=[("written", written[i]), *(("reference", text) for text in references[i])],
            )
            for i in worst
        ],
    )
