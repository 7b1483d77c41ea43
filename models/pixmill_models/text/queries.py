"""A search's words as a vector, and how close a picture must come to count as a match."""

import re
from dataclasses import dataclass

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.networks.siglip.query import QueryEncoder
from pixmill_models.pixels import Vectors

# The backbone was trained on sentences, so a short query separates matches better inside one.
PROMPT = "this is a photo of {}."
MAX_PROMPTED_WORDS = 4
# In the model's own log odds, chosen on training images of Flickr8k and Corel 5K.
BEST_LOGIT, LEAST_LOGIT = -4.7, -6.6


@dataclass(frozen=True, kw_only=True)
class MatchThresholds:
    """Cosines. If a query's best picture reaches `best`, each that reaches `least` is a match."""

    best: float
    least: float


# For two image vectors of the default backbone. A trained embedder has no known thresholds.
IMAGE_THRESHOLDS = MatchThresholds(best=0.7, least=0.68)
NO_THRESHOLDS = MatchThresholds(best=-2, least=-2)


class TextQueries:
    def __init__(self, backbone: Checkpoint) -> None:
        self._encoder = QueryEncoder(backbone)
        self.thresholds = MatchThresholds(
            best=self._encoder.cosine_at(BEST_LOGIT), least=self._encoder.cosine_at(LEAST_LOGIT)
        )

    def vector(self, text: str) -> Vectors:
        text = re.sub(r" ([.,;:!?])", r"\1", " ".join(text.split()))
        is_short = text.count(" ") < MAX_PROMPTED_WORDS
        return self._encoder.encode(PROMPT.format(text.rstrip(".")) if is_short else text)
