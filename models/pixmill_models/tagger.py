"""Tags from a picture's vector and a list of words, with no training.

SigLIP's own probability is far too low to use, and raw cosines run high for some pictures and
low for others. So a word's evidence is how far its likeness to the picture stands out, in standard
deviations, from that of a fixed set of reference words. That means the same on every picture and
with every list. Words are then taken best first, and each one discounts the words that resemble
it, so that a tenth way of saying "dog" does not push out "grass".

The second recipe corrects words in other languages, and treats a few `special_words` apart.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from pixmill_models.checkpoints import SIGLIP2, Checkpoint
from pixmill_models.decoding.detail import BLURRY, Detail
from pixmill_models.networks.siglip.text import Progress, text_vectors
from pixmill_models.pixels import Vectors, unit
from pixmill_models.roles import Tag
from pixmill_models.runtime.devices import Device
from pixmill_models.runtime.errors import ModelError
from pixmill_models.text import languages, prompts, special_words
from pixmill_models.text.selection import Array, WordTable, best_first, evidence_of, resembling
from pixmill_models.text.words import RECIPE, RIVALS, builtin_words, reference_words

MAX_TAGS = 15
# The evidence that scores 0.5, and is just enough for a tag.
THRESHOLD = 2.9
# How fast the score rises with the evidence: one deviation more scores 0.82.
STEEPNESS = 1.5
# Among many parts of an image, some word is strong by chance. So a part needs this much more.
PART_MARGIN = 0.6
# Images times words. Their evidence takes 8 MiB.
CELLS_AT_ONCE = 2**20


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
        unknown: Sequence[int] = (),
    ) -> "WordVectors":
        """`unknown` are the numbers of the words that may not be English."""
        reference, alone = reference_words(), [words[number].lower() for number in unknown]
        prompted = [prompt.format(word.lower()) for word in [*reference, *words]]
        texts = [*prompted, *(languages.texts_for(alone, prompt) if alone else [])]
        encoded = text_vectors(backbone, texts, device=device, progress=progress)
        centre = encoded[: len(reference)].mean(axis=0)
        vectors = unit(encoded[: len(prompted)] - centre)
        own, rows = vectors[len(reference) :], list(unknown)
        if alone:
            known = dict(zip(texts, encoded, strict=True))
            own[rows] = languages.corrected(alone, own[rows], known, prompt=prompt, centre=centre)
        return cls(words=own, reference=vectors[: len(reference)])

    def evidence(self, vectors: Vectors) -> Vectors:
        """(..., width) to (..., words)."""
        return evidence_of(vectors, self.words, self.reference)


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
        recipe: int = RECIPE,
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
        if max_tags < 1:
            raise ModelError("A tagger's max_tags must be at least 1.")
        if not 1 <= recipe <= RECIPE:
            raise ModelError(f"This Pixmill has no recipe {recipe} for tags. Upgrade it.")
        digest = hashlib.sha256(json.dumps([list(words), prompt, max_tags]).encode()).hexdigest()
        self.name = f"{backbone.name}+words{recipe}:{digest[:8]}"
        self.labels = list(lines)
        texts = list(map(as_words, self.labels)) if are_labels else self.labels
        encode = partial(
            WordVectors.of, backbone=backbone, prompt=prompt, device=device, progress=progress
        )
        if recipe == 1:
            vectors, bonus = encode(texts), [0.0] * len(texts)
        else:
            vectors = _second_recipe(texts, encode)
            bonus = [_bonus(text.lower(), has_pixels=not are_labels) for text in texts]
        self.table = WordTable.of(
            vectors.words, vectors.reference, [*lines.values()], bonus, max_tags
        )
        measured = [self.labels[number] for number in np.flatnonzero(np.isinf(bonus))]
        self._blank = [one for one in measured if one.lower() in special_words.BLANK][:1]
        self._blurry = [one for one in measured if one.lower() in special_words.BLURRY][:1]
        self._lines = lines

    def tag(self, vector: Vectors) -> list[Tag]:
        return self.tag_batch(np.asarray(vector)[None])[0]

    def tag_batch(self, vectors: Vectors) -> list[list[Tag]]:
        """The tags of each row of (n, width), which do not depend on the other rows.

        They are those of the vector as it is stored, in float16, so tagging it again agrees.
        """
        table, tags = self.table, []
        size = max(1, CELLS_AT_ONCE // len(self.labels))
        for start in range(0, len(vectors), size):
            evidence = self._evidence(vectors[start : start + size])
            # Without a table of likeness, a row needs a copy of its candidates' vectors.
            for some in evidence[:, None] if table.likeness is None else [evidence]:
                tags += self.as_tags(*self._choose(some))
        return tags

    def tag_image(
        self,
        vector: Vectors,
        *,
        parts: Sequence[Vectors] | Vectors = (),
        detail: Detail | None = None,
    ) -> list[Tag]:
        """`tag`, with the vectors of a long image's `parts`, and what its pixels measure."""
        if detail and detail.is_blank:
            return [Tag(label, 1.0) for label in self._blank]
        evidence = self._evidence(np.stack([vector, *parts]))
        evidence[1:] -= PART_MARGIN
        (tags,) = self.as_tags(*self._choose(evidence.max(axis=0, keepdims=True)))
        if not (detail and detail.is_blurry and self._blurry):
            return tags
        blurry = Tag(self._blurry[0], round(1 - (detail.sharpness / BLURRY) ** 2 / 2, 3))
        others = [tag for tag in tags if self._lines[tag.label] != self._lines[blurry.label]]
        return sorted([*others[: self.table.rounds - 1], blurry], key=lambda tag: -tag.score)

    def as_tags(self, words: NDArray[np.int64], evidence: NDArray[np.float64]) -> list[list[Tag]]:
        """From the best words' numbers and their evidence, (n, rounds) each."""
        is_tag = evidence >= THRESHOLD
        scores = (1 / (1 + np.exp(STEEPNESS * (THRESHOLD - evidence[is_tag])))).round(3)
        tags = map(Tag, map(self.labels.__getitem__, words[is_tag].tolist()), scores.tolist())
        return [list(islice(tags, count)) for count in is_tag.sum(axis=1).tolist()]

    def _evidence(self, vectors: Vectors) -> NDArray[np.float64]:
        table, stored = self.table, np.asarray(vectors, np.float16).astype(np.float64)
        with np.errstate(invalid="ignore"):  # a vector of zeros gets no tags
            evidence: NDArray[np.float64] = evidence_of(stored, table.words, table.reference)
        evidence += table.bonus
        return evidence

    def _choose(
        self, evidence: NDArray[np.float64]
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """(n, words) to what `as_tags` takes."""
        table, rows = self.table, np.arange(len(evidence))
        words, evidence = _candidates(evidence)
        picks = best_first(evidence, table.lines[words], self._likeness_among(words), rows, np)
        chosen = np.zeros((len(rows), table.rounds), np.int64)
        strengths = np.zeros(chosen.shape)
        for number, (best, strength) in enumerate(islice(picks, table.rounds)):
            if strength.max() < THRESHOLD:
                break
            chosen[:, number], strengths[:, number] = words[rows, best], strength
        return chosen, strengths

    def _likeness_among(self, words: NDArray[np.int64]) -> Callable[[Array], Array]:
        """For `best_first`, whose columns are these (n, candidates)."""
        likeness, rows = self.table.likeness, np.arange(len(words))
        if likeness is not None:
            return lambda best: likeness.take(words[rows, best, None] * len(likeness) + words)
        vectors = resembling(self.table.words[words], self.table.bonus[words])
        return lambda best: (vectors @ vectors[rows, best, :, None])[..., 0]


def _second_recipe(words: Sequence[str], encode: Callable[..., WordVectors]) -> WordVectors:
    english = {word for entry in builtin_words() for word in entry.split(RIVALS)}
    lower, mix = [word.lower() for word in words], special_words.PERSON_MIX
    unknown = [number for number, word in enumerate(lower) if word not in english]
    vectors = encode([*words, *mix], unknown=unknown)
    own, mixed = vectors.words[: len(words)], vectors.words[len(words) :]
    own[[word in special_words.PERSON for word in lower]] = unit([[*mix.values()]] @ mixed)
    return WordVectors(words=own, reference=vectors.reference)


def _bonus(word: str, *, has_pixels: bool) -> float:
    """A word that the pixels decide is never chosen by the vector."""
    if has_pixels and (word in special_words.BLURRY or word in special_words.BLANK):
        return -np.inf
    return special_words.PERSON_BONUS if word in special_words.PERSON else 0.0


def _candidates(evidence: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """(n, words) to the few words of each row that could be tags, and their evidence.

    Both are (n, candidates), with shorter rows filled up by an evidence of 0.
    """
    is_strong = evidence >= THRESHOLD
    counts = is_strong.sum(axis=1)
    is_filled = np.arange(max(1, counts.max())) < counts[:, None]
    words, theirs = np.zeros(is_filled.shape, np.int64), np.zeros(is_filled.shape)
    cells = np.flatnonzero(is_strong)
    words[is_filled], theirs[is_filled] = cells % evidence.shape[1], evidence.take(cells)
    return words, theirs
