"""Tags from a picture's vector and a list of words, with no training.

SigLIP's own probability is far too low to use, and raw cosines run high for some pictures and
low for others. So a word's evidence is how far its likeness to the picture stands out, in standard
deviations, from that of a fixed set of reference words. That means the same on every picture and
with every list. Words are then taken best first, and each one discounts the words that resemble
it, so that a tenth way of saying "dog" does not push out "grass".
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pixmill_models.checkpoints import SIGLIP2, Checkpoint
from pixmill_models.networks.siglip.text import Progress, text_vectors
from pixmill_models.pixels import Vectors
from pixmill_models.roles import Tag
from pixmill_models.runtime.devices import Device
from pixmill_models.runtime.errors import ModelError
from pixmill_models.text import prompts
from pixmill_models.text.words import RIVALS, builtin_words, reference_words

# Part of the tagger's name. Raise it whenever the same words would give other tags or scores.
RECIPE = 1
MAX_TAGS = 15
# The evidence that scores 0.5, and is just enough for a tag.
THRESHOLD = 2.9
# How fast the score rises with the evidence: one deviation more scores 0.82.
STEEPNESS = 1.5
# The share of a tag's evidence that an identical word would lose.
DISCOUNT = 0.2


@dataclass(frozen=True, kw_only=True)
class WordVectors:
    """Of unit length, without what all the prompts have in common."""

    # (words, width) each.
    words: Vectors
    reference: Vectors

    @classmethod
    def of(
        cls,
        words: Sequence[str],
        *,
        backbone: Checkpoint,
        prompt: str,
        device: Device,
        progress: Progress | None,
    ) -> "WordVectors":
        reference = reference_words()
        texts = [prompt.format(word) for word in [*reference, *words]]
        vectors = text_vectors(backbone, texts, device=device, progress=progress)
        vectors -= vectors[: len(reference)].mean(axis=0)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return cls(words=vectors[len(reference) :], reference=vectors[: len(reference)])

    def evidence(self, vectors: Vectors) -> Vectors:
        """(..., width) to (..., words)."""
        ordinary = vectors @ self.reference.T
        above = vectors @ self.words.T - ordinary.mean(axis=-1, keepdims=True)
        return above / ordinary.std(axis=-1, keepdims=True)


def as_words(label: str) -> str:
    """Class folders and columns have names such as apple_pie."""
    return label.replace("_", " ")


class WordTagger:
    square = None

    def __init__(
        self,
        words: Sequence[str] | None = None,
        *,
        backbone: Checkpoint = SIGLIP2,
        prompt: str = prompts.WORD,
        max_tags: int = MAX_TAGS,
        are_labels: bool = False,
        device: Device = "cpu",
        progress: Progress | None = None,
    ) -> None:
        """`words` default to the built-in list. Those not yet in the cache are encoded.

        If they `are_labels`, from a label file, none is taken for a line of rivals.
        """
        words = builtin_words() if words is None else words
        entries = ([entry] if are_labels else entry.split(RIVALS) for entry in words)
        lines = {word: line for line, entry in enumerate(entries) for word in entry}
        if not lines or isinstance(words, str):
            raise ModelError("A tagger needs a list of at least one word.")
        digest = hashlib.sha256(json.dumps([list(words), prompt, max_tags]).encode()).hexdigest()
        self.name = f"{backbone.name}+words{RECIPE}:{digest[:8]}"
        self.labels = list(lines)
        self._lines = np.array(list(lines.values()))
        self._max_tags = max_tags
        texts = list(map(as_words, self.labels)) if are_labels else self.labels
        self._vectors = WordVectors.of(
            texts, backbone=backbone, prompt=prompt, device=device, progress=progress
        )

    def tag(self, vector: Vectors) -> list[Tag]:
        evidence, words = self._vectors.evidence(vector), self._vectors.words
        running = np.flatnonzero(evidence >= THRESHOLD)
        tags: list[Tag] = []
        while len(running) and len(tags) < self._max_tags:
            best = running[evidence[running].argmax()]
            score = 1 / (1 + np.exp(STEEPNESS * (THRESHOLD - evidence[best])))
            tags.append(Tag(self.labels[best], round(float(score), 3)))

            running = running[self._lines[running] != self._lines[best]]
            resemblance = np.maximum(words[running] @ words[best], 0)
            evidence[running] -= DISCOUNT * resemblance * evidence[best]
            running = running[evidence[running] >= THRESHOLD]
        return tags
