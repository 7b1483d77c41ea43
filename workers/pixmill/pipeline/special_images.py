"""Images that the default models get wrong if they take them like any other.

They are blank, blurry or very long images, and pages of text. Each function is a network's
`special`: it gives the results of such an image, and None for an ordinary one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pixmill.pipeline.batch import Item
from pixmill.pipeline.network import Network, Run
from pixmill.results import parts
from pixmill.results.records import Caption, Embedding, ImageFacts, Tags
from pixmill.results.vectors import decode_vector, encode_vector
from pixmill_models.decoding.detail import Detail
from pixmill_models.networks.siglip.pooling import most_unusual, pooled
from pixmill_models.pixels import Vectors
from pixmill_models.tagger import WordTagger
from pixmill_models.text.pages import PageDetector

PAGE, LONG_PAGE = "A page of text.", "A long page of text."
# A blank image is black or white if its red, green and blue are all within this of that.
SHADE = 32


def embed_parts(network: Network, item: Item, run: Run) -> list[Embedding] | None:
    """The record keeps the parts' vectors too, so that other words need not read the image."""
    if not item.parts:
        return None
    texts = [results[0].vector for results in run(item.parts[network.square])]
    vector = encode_vector(pooled(_vectors(texts)))
    return [Embedding(model=network.name, vector=vector, parts=texts)]


def tag_special(tagger: WordTagger, network: Network, item: Item, _run: Run) -> list[Tags] | None:
    embedding, detail = embedding_of(item, network.backbone), poor_detail(item)
    if not (embedding.parts or detail):
        return None
    vector, of_parts = decode_vector(embedding.vector), _vectors(embedding.parts or [])
    return parts.as_tags(tagger.name, [tagger.tag_image(vector, parts=of_parts, detail=detail)])


def caption_special(
    pages: PageDetector, network: Network, item: Item, run: Run
) -> Sequence[Any] | None:
    """The captioner is shown the most unusual part of a long image."""
    assert item.squares
    if (detail := poor_detail(item)) and detail.is_blank:
        colour = item.squares[network.square][0, 0].tolist()
        return [Caption(model=network.name, text=_blank(colour))]

    embedding = embedding_of(item, network.backbone)
    squares = item.parts[network.square] if item.parts else []
    texts, shown = [embedding.vector], 0
    # A record from before images were divided has no parts.
    if embedding.parts and len(embedding.parts) == len(squares):
        shown = most_unusual(_vectors(embedding.parts))
        texts.append(embedding.parts[shown])
    if any(map(pages.is_page, _vectors(texts))):
        return [Caption(model=network.name, text=LONG_PAGE if squares else PAGE)]
    return run([squares[shown]])[0] if squares else None


def poor_detail(item: Item) -> Detail | None:
    """None unless the image was measured, and is blank or blurry."""
    facts: ImageFacts | None = item.facts.get("image", item.record.image if item.record else None)
    if facts is None or facts.sharpness is None:
        return None
    detail = Detail(sharpness=facts.sharpness, is_blank=bool(facts.blank))
    return detail if detail.is_blank or detail.is_blurry else None


def embedding_of(item: Item, backbone: str) -> Embedding:
    """As it is stored, so that running a model on it later gives the same result."""
    embedding: Embedding | None = item.results.get(backbone)
    if embedding is None and item.record:
        embedding = item.record.embedding_by(backbone)
    assert embedding
    return embedding


def _vectors(texts: Sequence[str]) -> Vectors:
    return np.array([decode_vector(text) for text in texts], np.float32)


def _blank(colour: list[int]) -> str:
    if max(colour) <= SHADE:
        return "A blank black image."
    return "A blank white image." if min(colour) >= 255 - SHADE else "A blank image of one colour."
