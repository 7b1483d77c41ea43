"""Adding words to a trained GAN-W. Its networks and its old words stay as they are."""

from collections.abc import Sequence

import numpy as np
import torch

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.evaluation.measures.tags import label_matrix
from pixmill_models.inputs import Context, Extractor
from pixmill_models.methods import gan_w
from pixmill_models.runtime.errors import ModelError
from pixmill_models.sources import Labelled
from pixmill_models.training.cards import Trained, now
from pixmill_models.training.run import in_batches
from pixmill_models.training.trainer import TRAINED_ON, gather, short_digests

# The generator was never trained on a new word, so the shared threshold is a poor guess for it.
SHRINKAGE = 0.1


def add_words(
    trained: Trained,
    images: Sequence[Labelled],
    *,
    name: str,
    backbone: Checkpoint,
    context: Context,
) -> Trained:
    """Embed each new label by the old labels that it occurs with, and fit its threshold."""
    card, weights = trained.card, trained.weights()
    if card.method != "gan-w":
        raise ModelError(f"Only gan-w can take new words, and '{card.name}' is a {card.method}.")
    card.require_backbone(backbone.name)
    _check([image.labels for image in images], set(card.labels))
    options = gan_w.Options(**card.options)
    form = gan_w.form(options, context.device) or Extractor.of_backbone(backbone, context)
    gathered = gather(images, form, context)
    _check(gathered.labels, set(card.labels))

    old = gan_w.Served(card, weights, context.device)
    table = old.table.with_words(gathered.labels, seed=options.seed)
    words = torch.from_numpy(table.directions()).to(context.device)
    batches = in_batches(np.arange(len(gathered.inputs)))
    votes = np.concatenate([old.generator.votes(gathered.inputs[rows], words) for rows in batches])
    new = slice(len(card.labels), None)
    thresholds = gan_w.vote_thresholds(
        votes[:, new],
        label_matrix(gathered.labels, table.words[new]),
        shared=card.details["shared_threshold"],
        shrinkage=SHRINKAGE,
    )

    added = {"to": card.model, "words": table.words[new], "data": gathered.data.model_dump()}
    details = card.details | {"added": [*card.details.get("added", []), added]}
    # The old scores were not measured on this model.
    changes = {
        "name": name,
        "labels": table.words,
        "details": details,
        "scores": {},
        "created": now(),
    }
    weights |= gan_w.table_weights(table) | {
        "thresholds": np.concatenate([weights["thresholds"], thresholds]),
        TRAINED_ON: np.union1d(weights[TRAINED_ON], short_digests(gathered.digests)),
    }
    return Trained.sealed(card.model_copy(update=changes), weights)


def _check(sentences: Sequence[Sequence[str]], known: set[str]) -> None:
    new = {label for labels in sentences for label in labels} - known
    placed = {label for labels in sentences if known.intersection(labels) for label in labels}
    if not new:
        raise ModelError("The model already has every one of these labels.")
    if alone := sorted(new - placed):
        raise ModelError(
            "A new word is placed by the model's own words on the same images. "
            f"These never share an image with one: {', '.join(alone)}."
        )
