"""What a model of each role gives, as the parts of a record."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from pixmill.results.records import Caption, Embedding, Tags
from pixmill.results.vectors import encode_vector
from pixmill_models.pixels import Vectors, unit
from pixmill_models.roles import Captioner, Embedder, Input, Tag, Tagger
from pixmill_models.runtime.names import Role


def embed(embedder: Embedder, inputs: Sequence[Input]) -> list[Embedding]:
    return _embeddings(embedder.name, unit(embedder.embed(inputs)))


def tag(tagger: Tagger, inputs: Sequence[Input]) -> list[Tags]:
    """A tagger with no `tag_batch` is given one image at a time."""
    if tag_batch := getattr(tagger, "tag_batch", None):
        return as_tags(tagger.name, tag_batch(np.stack(inputs)))
    return as_tags(tagger.name, map(tagger.tag, inputs))


def embed_and_tag(
    network: Callable[[Sequence[Input]], tuple[Vectors, Sequence[Sequence[Tag]]]],
    *,
    backbone: str,
    tagger: str,
) -> Callable[[Sequence[Input]], Iterable[tuple[Embedding, Tags]]]:
    """For a backbone that gives both in one pass."""

    def call(inputs: Sequence[Input]) -> Iterable[tuple[Embedding, Tags]]:
        vectors, tags = network(inputs)
        if not np.isfinite(vectors).all():
            raise ValueError("The backbone gave a vector that is not finite.")
        return zip(_embeddings(backbone, vectors), as_tags(tagger, tags), strict=True)

    return call


def _embeddings(model: str, vectors: Vectors) -> list[Embedding]:
    return [Embedding(model=model, vector=encode_vector(vector)) for vector in vectors]


def as_tags(model: str, rows: Iterable[Sequence[Tag]]) -> list[Tags]:
    items = ([{"label": tag.label, "score": tag.score} for tag in row] for row in rows)
    return [Tags.model_validate({"model": model, "items": one}) for one in items]


def caption(captioner: Captioner, inputs: Sequence[Input]) -> list[Caption]:
    return [Caption(model=captioner.name, text=text) for text in captioner.caption(inputs)]


BY_ROLE: dict[Role, Callable[[Any, Sequence[Input]], Sequence[object]]] = {
    Role.EMBEDDER: embed,
    Role.TAGGER: tag,
    Role.CAPTIONER: caption,
}
