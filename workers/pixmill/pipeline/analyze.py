"""The analyze stage: one pass of the backbone gives an image its vector and its tags."""

import logging
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from pixmill.pipeline.caption import CaptionNeeds
from pixmill.pipeline.network import Network, Special, alone
from pixmill.pipeline.plan import Needs, Results
from pixmill.pipeline.special_images import embed_parts, tag_special
from pixmill.pipeline.stage import LoadedStage, LoadOptions
from pixmill.results import parts
from pixmill.results.config import Models
from pixmill.results.records import Record
from pixmill.stages import Stage
from pixmill.training.catalog import load_choice, load_tagger
from pixmill_models.backbone import TaggingBackbone, load_backbone
from pixmill_models.roles import Tagger
from pixmill_models.runtime.errors import ModelError
from pixmill_models.runtime.names import Role
from pixmill_models.tagger import WordTagger

log = logging.getLogger(__name__)

# Vectors to a call of a tagger that takes them.
TAGGER_BATCH_SIZE = 256
# A change of tagger does not load the backbone again.
_load_backbone = lru_cache(maxsize=1)(load_backbone)


class AnalyzeNeeds:
    def __init__(self, models: Models, *, tagger: str, optional: Sequence[str] = ()) -> None:
        """`optional` is the outgoing backbone, by which a new image can be found meanwhile."""
        second = models.chosen.get(Role.EMBEDDER)
        self.stage, self.models, self.optional = Stage.ANALYZE, models, optional
        self.required: Sequence[str] = [
            models.backbone.name,
            *([second.model] if second else []),
            tagger,
        ]
        self.later: Sequence[Needs] = [CaptionNeeds(models)] if models.captions else []
        self._embedders, self._tagger = models.embedders, tagger

    def reusable(self, record: Record, *, is_redo: bool) -> Results:
        # Results plus an error that names no model mean that a reprocess failed: compute again.
        has_failed = record.error and record.failed_in(self.stage) and not record.error.models
        if has_failed or is_redo or not record.embedding_by(self.models.backbone.name):
            old = self.models.outgoing and record.embedding_by(self.models.outgoing.name)
            return {old.model: old} if old else {}
        return {one.model: one for one in [*(record.embeddings or []), record.tags] if one}

    def parts(self, results: Results) -> dict[str, Any]:
        embeddings = [results[name] for name in self._embedders if name in results]
        return {"embeddings": embeddings, "tags": results[self._tagger]}


def load_analyze(models: Models, options: LoadOptions) -> LoadedStage:
    device, threads = options.device, options.threads
    tagger = load_tagger(options.model_store, models, device)
    backbone = _load_backbone(
        models.backbone, device=device, precision=options.precision, threads=threads
    )
    call = alone(parts.embed, backbone)
    if isinstance(tagger, WordTagger) and isinstance(backbone, TaggingBackbone):
        call = parts.embed_and_tag(
            backbone.with_tags(tagger), backbone=backbone.name, tagger=tagger.name
        )

    # The backbone comes first, as the others may start from its vector.
    networks = [Network(backbone, call, models, threads=threads, special=embed_parts)]
    if choice := models.chosen.get(Role.EMBEDDER):
        second = load_choice(options.model_store, choice, device)
        networks.append(_embedding(second, models, threads))
    networks.append(_tagging(tagger, models, threads))
    outgoing = _outgoing_backbone(models, options)
    needs = AnalyzeNeeds(models, tagger=tagger.name, optional=[one.name for one in outgoing])
    return LoadedStage(needs, networks + outgoing, device, describes=True)


def _embedding(
    embedder: Any, models: Models, threads: int, special: Special | None = None
) -> Network:
    call = alone(parts.embed, embedder)
    return Network(embedder, call, models, threads=threads, step="embed", special=special)


def _tagging(tagger: Tagger, models: Models, threads: int) -> Network:
    return Network(
        tagger,
        alone(parts.tag, tagger),
        models,
        threads=threads,
        step="tag",
        batch_size=1 if tagger.square else TAGGER_BATCH_SIZE,
        special=partial(tag_special, tagger) if isinstance(tagger, WordTagger) else None,
    )


def _outgoing_backbone(models: Models, options: LoadOptions) -> list[Network]:
    """At most one. Its weights may be gone, and that must not hold up the change."""
    try:
        if models.outgoing:
            old = load_backbone(
                models.outgoing,
                device=options.device,
                precision=options.precision,
                threads=options.threads,
            )
            return [_embedding(old, models, options.threads, embed_parts)]
    except ModelError as error:
        log.warning("New images cannot be searched for until the backbone has changed: %s", error)
    return []
