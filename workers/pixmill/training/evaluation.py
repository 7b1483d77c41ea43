"""`pixmill evaluate`: running a model, default or not, over labelled images."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pixmill.app import App
from pixmill.errors import PixmillError
from pixmill.results.config import Choice, Models
from pixmill.results.model_store import ModelStore
from pixmill.training.catalog import DEFAULTS, find_choice, load_choice
from pixmill.training.examples import find_examples
from pixmill_models.captioner import load_captioner
from pixmill_models.evaluation.captions import evaluate_captions
from pixmill_models.evaluation.findings import Findings
from pixmill_models.evaluation.retrieval import evaluate_retrieval
from pixmill_models.evaluation.tags import evaluate_tags
from pixmill_models.inputs import Context, Extractor, Prepared, distinct, prepare
from pixmill_models.labels import LabelFile
from pixmill_models.pixels import Square, unit
from pixmill_models.runtime.errors import some
from pixmill_models.runtime.names import Role
from pixmill_models.sources import Labelled
from pixmill_models.tagger import WordTagger
from pixmill_models.training.trainer import TRAINED_ON, short_digests


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """Scores one model: `choice`, or the default for its role."""

    model_store: ModelStore | None
    models: Models
    role: Role
    choice: Choice | None
    context: Context

    def run(
        self,
        images: Sequence[Labelled],
        gallery: Sequence[Labelled] | None,
        *,
        labels: Sequence[str],
    ) -> tuple[str, Findings]:
        """Returns the model's name too. `labels` are the whole file's, if `images` are a sample."""
        if self.role is Role.EMBEDDER:
            queries = self._embedded(images, "Queries")
            others = self._embedded(gallery, "Gallery") if gallery else queries
            name = self.choice.model if self.choice else self.models.backbone.name
            findings = evaluate_retrieval(queries, others, self.context)
        else:
            model = self._load(labels)
            prepared = self._inputs(images, model.square)
            evaluate = evaluate_tags if self.role is Role.TAGGER else evaluate_captions
            name, findings = model.name, evaluate(model, prepared)
        self._remark_on_training(images, findings)
        return name, findings

    @property
    def _backbone(self) -> Extractor:
        return Extractor.of_backbone(self.models.backbone, self.context)

    def _load(self, labels: Sequence[str] = ()) -> Any:
        models, device = self.models, self.context.device
        if self.choice:
            return load_choice(self.model_store, self.choice, device)
        if self.role is Role.CAPTIONER:
            return load_captioner(
                models.captioner,
                prompt=models.caption_prompt,
                openings=models.caption_openings,
                device=device,
                precision=self.context.precision,
            )
        return WordTagger(
            labels,
            are_labels=True,
            backbone=models.backbone,
            prompt=models.word_prompt,
            recipe=models.word_recipe,
            device=device,
            progress=partial(self.context.progress, "Words"),
        )

    def _inputs(self, images: Sequence[Labelled], square: Square | None) -> Iterable[Prepared]:
        if square is None:
            return distinct(prepare(images, self._backbone, self.context))
        # Pixels are not kept, so a first pass names the bad images before the slow one begins.
        tiny = replace(square, side=8)
        readable = distinct(prepare(images, tiny, self.context, step="Checking"))
        return prepare([one.image for one in readable], square, self.context)

    def _embedded(self, images: Sequence[Labelled], step: str) -> list[Prepared]:
        if self.choice and not self.choice.backbone:
            extractor = Extractor(name=self.choice.model, load=self._load)
            return distinct(prepare(images, extractor, self.context, step=step))
        prepared = distinct(prepare(images, self._backbone, self.context, step=step))
        if not self.choice:
            return prepared
        embedder = self._load()
        return [replace(one, input=unit(embedder.embed([one.input]))[0]) for one in prepared]

    def _remark_on_training(self, images: Sequence[Labelled], findings: Findings) -> None:
        if not (self.model_store and self.choice and self.choice.revision):
            return
        trained = self.model_store.load(self.choice.name, self.choice.revision)
        if seen := np.isin(short_digests(findings.digests), trained.weights()[TRAINED_ON]).sum():
            self.context.remark(
                f"{seen:,} of these {len(findings.digests):,} images were in the model's training "
                "data, which inflates its scores."
            )
        unknown = sorted({x for image in images for x in image.labels} - set(trained.card.labels))
        if unknown and self.role is Role.TAGGER:
            self.context.remark(f"The model lacks the labels {some(unknown)}.")


def evaluate(
    app: App | None,
    models: Models,
    role: Role,
    name: str,
    file: LabelFile,
    *,
    gallery: LabelFile | None,
    sample: int | None,
    context: Context,
) -> tuple[str, Findings]:
    """Score the model `name`, on the same `sample` each time. Returns its full name too."""
    model_store = app.model_store if app else None
    choice = _choice(model_store, models, role, name)
    labels = sorted({label for example in file.examples for label in example.labels})
    if sample and sample < len(file.examples):
        gallery = gallery or (file if role is Role.EMBEDDER else None)
        file = replace(file, examples=random.Random(0).sample(file.examples, sample))
    images = find_examples(app, file, context)
    others = find_examples(app, gallery, context) if gallery else None
    evaluator = Evaluator(
        model_store=model_store, models=models, role=role, choice=choice, context=context
    )
    return evaluator.run(images, others, labels=labels)


def _choice(model_store: ModelStore | None, models: Models, role: Role, name: str) -> Choice | None:
    """Raises unless `name` is a model of that role, and fits the backbone."""
    choice, roles = None, DEFAULTS.get(name.lower())
    if roles is None:
        found, choice = find_choice(model_store, name, models)
        roles = [found]
        models.with_choices({found: choice})
    if role not in roles:
        raise PixmillError(f"'{name}' is no {role}. Its role is {roles[0]}.")
    return choice
