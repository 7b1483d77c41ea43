"""From a decoded picture to the square of bytes that a network takes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixmill_models.decoding import Picture
from pixmill_models.decoding.long_images import part_boxes

Pixels = NDArray[np.uint8]
Vectors = NDArray[np.float32]


@dataclass(frozen=True, kw_only=True)
class Square:
    """A network's input: the whole picture squashed to `side` pixels each way, as in training."""

    side: int
    resample: Image.Resampling

    def fit(self, picture: Picture) -> Pixels:
        """Returns (side, side, 3), RGB."""
        return np.asarray(picture.pixels.resize((self.side, self.side), self.resample))

    def fit_parts(self, picture: Picture) -> list[Pixels]:
        """A square for each part of a very long picture, in order."""
        boxes = part_boxes((picture.width, picture.height), picture.pixels.size)
        size = (self.side, self.side)
        return [np.asarray(picture.pixels.resize(size, self.resample, box)) for box in boxes]

    def blank(self) -> Pixels:
        return np.zeros((self.side, self.side, 3), np.uint8)


def unit(vectors: Vectors) -> Vectors:
    """(n, width) at unit length. A row of zeros stays one."""
    rows = np.asarray(vectors, np.float32)
    if rows.ndim != 2 or not np.isfinite(rows).all():
        raise ValueError("An embedder must give a row of finite numbers for each image.")
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.float32(1e-12))
