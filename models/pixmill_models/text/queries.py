"""A search's words as a vector, and how close a picture must come to count as a match.

A plain cosine cannot say whether a thing is there. Most of a short query's vector only says "a
photo of something", and the broader the word, the less of it is left. So that part is taken away,
as the tagger does, and the rest is scaled to unit length. Its cosine with a picture is the tagger's
evidence times a deviation that hardly varies between pictures, and the index can rank by it.

The constants were chosen on training images of Corel 5K and Flickr8k.
"""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.formats import named_like_image
from pixmill_models.networks.siglip.query import QueryEncoder
from pixmill_models.pixels import Vectors
from pixmill_models.runtime.cache import built_once
from pixmill_models.text import prompts
from pixmill_models.text.words import reference_words

# A longer query is a description. Those rank best just as they are.
MAX_PROMPTED_WORDS = 4
# One word with a long number, such as IMG_2041.
NUMBERED = re.compile(r"[!-~]*\d{4}[!-~]*")
# Every eighth reference word gives as good a mean as all of them.
REFERENCE_STEP = 8
# In the model's own log odds: the threshold for one image, and its rise for ten times as many.
BASE_LOGIT, GROWTH_LOGIT = 6.32, 3.77
# The more images, the likelier that one comes close by chance. Beyond this range, a threshold
# that went on rising would deny broad words, whose best pictures get no closer.
FEWEST_IMAGES, MOST_IMAGES = 30, 10_000
# How far a word for one kind of thing lies from the mean of the reference words. A query that is
# nearer is broad, and one that is further says several things. Either fits its pictures less well,
# and so gets a lower threshold.
SHORTEST, LONGEST = 0.42, 0.5
# A description's threshold, as a share of a word's.
DESCRIPTION_SHARE = 0.65


@dataclass(frozen=True, kw_only=True)
class MatchThresholds:
    """The cosine that makes a match, for each size of collection."""

    base: float
    # For ten times as many images.
    growth: float = 0

    def among(self, images: int) -> float:
        return self.base + self.growth * math.log10(min(max(images, FEWEST_IMAGES), MOST_IMAGES))


# For two image vectors of the default backbone. A trained embedder has no known threshold.
IMAGE_THRESHOLDS = MatchThresholds(base=0.7)
NO_THRESHOLDS = MatchThresholds(base=-2)


@dataclass(frozen=True, kw_only=True)
class Query:
    # (width,), of unit length.
    vector: Vectors
    thresholds: MatchThresholds


class TextQueries:
    def __init__(self, backbone: Checkpoint) -> None:
        self._encoder = QueryEncoder(backbone)
        path = built_once(backbone.cache / "ordinary-query-v1.f32", self._mean_reference)
        self._ordinary = np.fromfile(path, np.float32)
        # A web page asks for the same query again for its counts and for each further page.
        self.query = lru_cache(maxsize=256)(self._encode)

    def _encode(self, text: str) -> Query:
        text = re.sub(r" ([.,;:!?])", r"\1", " ".join(text.split()))
        if NUMBERED.fullmatch(text) or named_like_image(text):
            # A file name shows nothing, and what shows nothing is fairly close to any picture.
            return Query(vector=self._encoder.encode(text), thresholds=MatchThresholds(base=2))
        if text.count(" ") >= MAX_PROMPTED_WORDS:
            return self._query(self._encoder.encode(text), DESCRIPTION_SHARE)
        # The prompt suits English nouns. Other languages and phrases do better without.
        forms = (text.rstrip("."), prompts.WORD.format(text.rstrip(".")))
        both = np.sum([self._encoder.encode(form) for form in forms], axis=0)
        own = both / np.linalg.norm(both) - self._ordinary
        length = float(np.linalg.norm(own))
        return self._query(own / length, min(1, length / SHORTEST, LONGEST / length))

    def _query(self, vector: Vectors, share: float) -> Query:
        cosine = share / self._encoder.logit_scale
        thresholds = MatchThresholds(base=BASE_LOGIT * cosine, growth=GROWTH_LOGIT * cosine)
        return Query(vector=vector, thresholds=thresholds)

    def _mean_reference(self) -> bytes:
        words = reference_words()[::REFERENCE_STEP]
        vectors = [self._encoder.encode(prompts.WORD.format(word)) for word in words]
        return bytes(np.mean(vectors, axis=0, dtype=np.float32).tobytes())
