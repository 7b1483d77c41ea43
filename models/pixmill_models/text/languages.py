"""Vectors for words that are not English.

In an English prompt the text tower often fails to read such a word: "a photo of a Baum." is far
from a tree. The word alone is read well, but its vector is moved in a direction that its language
gives to every word, which weakens its evidence. A few words in a dozen languages show those
directions, so that they can be measured in any word, and taken out of it.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pixmill_models.pixels import Vectors, unit

# A word with less than this of the English direction is in another language.
ENGLISH = 0.25
# Keeps the directions of related languages from cancelling each other with huge weights.
_RIDGE = 0.01
# The weight of the word in its prompt, where the word alone has 1.
_PROMPTED = 0.4


def samples() -> list[list[str]]:
    """A row of words for each language, English first."""
    lines = Path(__file__).with_name("languages.txt").read_text(encoding="utf-8").splitlines()
    return [line.split(", ") for line in lines if not line.startswith("#")]


def texts_for(words: Sequence[str], prompt: str) -> list[str]:
    """All that `corrected` needs to be `encoded`."""
    rows = samples()
    return [*(word for row in rows for word in row), *map(prompt.format, rows[0]), *words]


def corrected(
    words: Sequence[str],
    prompted: Vectors,
    encoded: Mapping[str, Vectors],
    *,
    prompt: str,
    centre: Vectors,
) -> Vectors:
    """`prompted`, (words, width), with a better row for each word that is not English.

    Those are the words' vectors in `prompt`, less `centre` and of unit length.
    """

    def encode(texts: Sequence[str]) -> Vectors:
        return np.stack([encoded[text] for text in texts])

    rows = samples()
    in_prompt = encode([prompt.format(word) for word in rows[0]]).mean(axis=0)
    offsets = np.stack([encode(row).mean(axis=0) - in_prompt for row in rows])
    directions = offsets - offsets.mean(axis=0)
    alone = encode(words) - centre - offsets.mean(axis=0)
    shares = _shares(alone, directions)
    foreign = unit(unit(alone - shares @ directions) + _PROMPTED * prompted)
    return np.where(shares[:, :1] < ENGLISH, foreign, prompted)


def _shares(vectors: Vectors, directions: Vectors) -> NDArray[np.float32]:
    """(n, width) to (n, languages): how much each has of each direction, by least squares."""
    products = directions @ directions.T + _RIDGE * np.eye(len(directions))
    return np.linalg.solve(products, directions @ vectors.T).T.astype(np.float32)
