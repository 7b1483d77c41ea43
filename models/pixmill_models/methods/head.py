"""`tagger`: one hidden layer on the stored vector, with a threshold for each label.

Five heads are trained, each with another fifth of the images held out. That gives every image a
score from a head that has not seen it, to fit the thresholds on. The heads' mean is served as one
wider head, in numpy: only training imports torch.
"""

import numpy as np
from pydantic import PositiveInt

from pixmill_models.pixels import Vectors
from pixmill_models.roles import Tag
from pixmill_models.runtime.devices import Device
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
SHRINKAGE = 2.0


class Options(base.Options):
    epochs: PositiveInt = 12


def logits_of(weights: Weights, vectors: Vectors) -> Scores:
    """(..., width) to (..., labels)."""
    standard = (vectors - weights["mean"]) / weights["deviation"]
    hidden = np.maximum(standard @ weights["hidden.weight"].T + weights["hidden.bias"], 0)
    direct = standard @ weights["direct.weight"].T
    return direct + hidden @ weights["out.weight"].T + weights["out.bias"]


def train(run: Run, options: Options) -> Learned:
    from pixmill_models.methods.head_training import train_heads

    parts = run.assign_folds(FOLDS)
    heads = train_heads(run, parts, epochs=options.epochs)
    logits = np.empty(run.truth.shape, np.float32)
    for part, head in enumerate(heads):
        logits[parts == part] = logits_of(head, run.inputs[parts == part])

    most = most_tags(is_exclusive=run.is_exclusive)
    shared = shared_threshold(logits, run.truth, most=most)
    thresholds = per_label_thresholds(logits, run.truth, shared=shared, shrinkage=SHRINKAGE)
    return Learned(
        weights=_mean_of(heads) | {"thresholds": thresholds},
        labels=run.labels,
        scores=score_margins(logits - thresholds, run.truth, most=most),
        details={"most_tags": most},
    )


def _mean_of(heads: list[Weights]) -> Weights:
    """One head whose logits are the mean of theirs."""
    each = {name: [head[name] for head in heads] for name in heads[0]}
    return heads[0] | {
        "hidden.weight": np.concatenate(each["hidden.weight"]),
        "hidden.bias": np.concatenate(each["hidden.bias"]),
        "out.weight": np.concatenate(each["out.weight"], axis=1) / len(heads),
        "out.bias": np.mean(each["out.bias"], axis=0),
        "direct.weight": np.mean(each["direct.weight"], axis=0),
    }


class Served:
    square = None

    def __init__(self, card: Card, weights: Weights, device: Device) -> None:
        self.name = card.model
        self._card = card
        self._weights = weights

    def tag(self, vector: Vectors) -> list[Tag]:
        margins = logits_of(self._weights, vector) - self._weights["thresholds"]
        return tags_from(margins, self._card.labels, most=self._card.details["most_tags"])
