"""One vector for a very long image, from those of its parts.

Their mean would show the background, which most parts repeat, and hardly the subject in one of
them. So parts that are alike share one weight, and the most unusual part counts extra.
"""

import numpy as np

from pixmill_models.pixels import Vectors, unit

# Parts whose cosine is within about this of 1 count as one.
_ALIKE = 0.05
# The weight of the most unusual part, where all parts together have 1.
_EXTRA = 0.5


def pooled(parts: Vectors) -> Vectors:
    """(parts, width) to (width,), all of unit length."""
    if len(parts) == 1:
        return np.asarray(parts[0])
    (even,) = unit((_weights(parts) @ parts)[None])
    vector: Vectors = unit((even + _EXTRA * parts[most_unusual(parts)])[None])[0]
    return vector


def most_unusual(parts: Vectors) -> int:
    """The number of the part that is least like the others."""
    return int(_weights(parts).argmax())


def _weights(parts: Vectors) -> Vectors:
    """Those whose sum of the parts is about equally close to each of them."""
    likeness = parts @ parts.T + _ALIKE * np.eye(len(parts))
    weights: Vectors = np.linalg.solve(likeness, np.ones(len(parts))).clip(min=0).astype(np.float32)
    return weights
