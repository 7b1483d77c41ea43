"""Measures for captions, in lower case and without punctuation."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from statistics import fmean

from sacrebleu.metrics.bleu import BLEU

from pixmill_models.text.sentences import words_of

ORDERS = (1, 2, 3, 4)
# CIDEr-D's penalty for a difference in length is a Gaussian of this many words.
LENGTH_DEVIATION = 6

Gram = tuple[str, ...]


def score_captions(written: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """Corpus BLEU-1 to 4, and the mean CIDEr-D. Each image has one or more `references`."""
    texts = [" ".join(_plain(text)) for text in written]
    rows = [[" ".join(_plain(text)) for text in row] for row in references]
    columns = [list(column) for column in zip_longest(*rows)]
    scores = {}
    for order in ORDERS:
        bleu = BLEU(tokenize="none", smooth_method="none", max_ngram_order=order, force=True)
        scores[f"bleu_{order}"] = bleu.corpus_score(texts, columns).score / 100
    return scores | {"cider": fmean(cider(written, references))}


def cider(written: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
    """Each caption's CIDEr-D, on COCO's scale, where a good one scores about 1."""
    rows = [[_plain(text) for text in row] for row in references]
    images_with = Counter(
        gram
        for row in rows
        for gram in {gram for words in row for order in ORDERS for gram in _grams(words, order)}
    )

    def weighed(words: list[str], order: int) -> dict[Gram, float]:
        grams = _grams(words, order).items()
        return {gram: n * math.log(len(rows) / max(1, images_with[gram])) for gram, n in grams}

    def similarity(ours: list[str], theirs: list[str]) -> float:
        penalty = math.exp(-((len(ours) - len(theirs)) ** 2) / (2 * LENGTH_DEVIATION**2))
        cosines = (_clipped_cosine(weighed(ours, n), weighed(theirs, n)) for n in ORDERS)
        return penalty * fmean(cosines)

    return [
        10 * fmean(similarity(ours, theirs) for theirs in row)
        for ours, row in zip(map(_plain, written), rows, strict=True)
    ]


def _plain(text: str) -> list[str]:
    return [word for word in words_of(text.lower()) if word != ","]


def _grams(words: list[str], order: int) -> Counter[Gram]:
    return Counter(tuple(words[at : at + order]) for at in range(len(words) - order + 1))


def _clipped_cosine(ours: dict[Gram, float], theirs: dict[Gram, float]) -> float:
    shared = sum(min(ours[gram], theirs[gram]) * theirs[gram] for gram in ours if gram in theirs)
    return shared / (math.hypot(*ours.values()) * math.hypot(*theirs.values()) or 1)
