"""The arithmetic of choosing tags from a list of words, written once for numpy and torch.

It is done in float64. In float32 the order of a product's sums, which changes with the size of the
batch and with the device, would now and then change the last digit of a score.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixmill_models.pixels import Vectors

# A numpy array or a torch tensor.
Array = Any

# The share of a tag's evidence that an identical word would lose.
DISCOUNT = 0.2
# The likeness of every pair of this many words takes 32 MiB.
MOST_WORDS_IN_PAIRS = 2048


@dataclass(frozen=True, kw_only=True)
class WordTable:
    # (words, width) each, of unit length.
    words: NDArray[np.float64]
    reference: NDArray[np.float64]
    # (words,): each one's line of the list. An image gets one word of a line at most.
    lines: NDArray[np.int64]
    # (words,): what is added to each one's evidence. A word with a bonus resembles no other.
    bonus: NDArray[np.float64]
    # (words, words): their cosines. None for a long list, for which they are computed as needed.
    likeness: NDArray[np.float64] | None
    # The most tags that an image can get.
    rounds: int

    @classmethod
    def of(
        cls, words: Vectors, reference: Vectors, lines: list[int], bonus: list[float], max_tags: int
    ) -> "WordTable":
        exact, added = words.astype(np.float64), np.array(bonus, np.float64)
        alike = resembling(exact, added) if len(words) <= MOST_WORDS_IN_PAIRS else None
        return cls(
            words=exact,
            reference=reference.astype(np.float64),
            lines=np.array(lines, np.int64),
            bonus=added,
            likeness=None if alike is None else alike @ alike.T,
            rounds=min(max_tags, len(set(lines))),
        )


def resembling(words: Array, bonus: Array) -> Array:
    """(..., width): vectors whose products are the words' likeness."""
    return words * (bonus == 0)[..., None]


def evidence_of(vectors: Array, words: Array, reference: Array) -> Array:
    """(..., width) to (..., words): each word's cosine, in deviations above the reference words."""
    ordinary = vectors @ reference.T
    mean = ordinary.mean(-1)[..., None]
    deviation = ((ordinary - mean) ** 2).mean(-1)[..., None] ** 0.5
    evidence = vectors @ words.T
    evidence -= mean
    evidence /= deviation
    return evidence


def best_first(
    evidence: Array, lines: Array, likeness: Callable[[Array], Array], rows: Array, xp: ModuleType
) -> Iterator[tuple[Array, Array]]:
    """Each row's best remaining column and its evidence, (n,) each, without end.

    `evidence` and `lines` are (n, columns). `likeness` takes a column for each row, and gives its
    cosine with every column of that row. `rows` counts to n, and `xp` is numpy or torch.
    A row's evidence never rises, so all that follows a pick that is too weak is too weak.
    """
    while True:
        best = evidence.argmax(1)
        strength = evidence[rows, best]
        yield best, strength
        discount = likeness(best).clip(min=0) * (DISCOUNT * strength.clip(min=0))[:, None]
        evidence = xp.where(lines == lines[rows, best][:, None], -np.inf, evidence - discount)
