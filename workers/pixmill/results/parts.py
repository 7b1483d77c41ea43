"""What a model of each role gives, as the parts of a record."""

from collections.abc import Callable, Sequence
from typing import Any

from pixmill.results.records import Caption, Embedding, Tag, Tags
from pixmill.results.vectors import encode_vector
from pixmill_models.pixels import unit
from pixmill_models.roles import Captioner, Embedder, Input, Tagger
from pixmill_models.runtime.names import Role


def embed(embedder: Embedder, inputs: Sequence[Input]) -> list[Embedding]:
    vectors = unit(embedder.embed(inputs))
    return [Embedding(model=embedder.name, vector=encode_vector(vector)) for vector in vectors]


def tag(tagger: Tagger, inputs: Sequence[Input]) -> list[Tags]:
    rows = ([Tag(label=tag.label, score=tag.score) for tag in tagger.tag(one)] for one in inputs)
    return [Tags(model=tagger.name, items=items) for items in rows]


def caption(captioner: Captioner, inputs: Sequence[Input]) -> list[Caption]:
    return [Caption(model=captioner.name, text=text) for text in captioner.caption(inputs)]


BY_ROLE: dict[Role, Callable[[Any, Sequence[Input]], Sequence[object]]] = {
    Role.EMBEDDER: embed,
    Role.TAGGER: tag,
    Role.CAPTIONER: caption,
}
