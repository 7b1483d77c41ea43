"""Telling a page of text by its vector. The captioners call one a paper bag."""

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.pixels import Vectors
from pixmill_models.runtime.devices import Device
from pixmill_models.tagger import WordVectors
from pixmill_models.text import prompts

WORD = "text document"
# Pages reach 4.7 and more. A photo with a sign, a poster or words across it stays under 3.8.
THRESHOLD = 4.3


class PageDetector:
    def __init__(self, backbone: Checkpoint, device: Device = "cpu") -> None:
        self._vectors = WordVectors.of(
            [WORD], backbone=backbone, prompt=prompts.WORD, device=device, progress=None
        )

    def is_page(self, vector: Vectors) -> bool:
        return bool(self._vectors.evidence(vector)[0] >= THRESHOLD)
