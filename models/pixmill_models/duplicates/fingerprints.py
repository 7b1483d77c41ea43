"""A picture's fingerprint: a miniature that resizing and recompressing leave almost as it was.

The backbone's vector is no good for finding copies. It puts two shots of one scene closer
together than a photo and its own thumbnail.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Brightness at 24 x 24, then blueness and redness at 8 x 8, a byte each, row by row.
SIDE, COLOUR_SIDE = 24, 8
BRIGHTNESS = SIDE**2
BYTES = BRIGHTNESS + 2 * COLOUR_SIDE**2

# (n, BYTES).
Fingerprints = NDArray[np.uint8]


def fingerprint(pixels: Image.Image) -> bytes:
    """Of an upright sRGB picture, in any size or shape."""
    small = pixels.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
    return _of_column(small)[0]


def fingerprints_of(miniatures: NDArray[np.uint8]) -> list[bytes]:
    """Of pictures that are already resized to (n, SIDE, SIDE, 3), all in one pass."""
    return _of_column(Image.fromarray(miniatures.reshape(-1, SIDE, 3)))


def _of_column(miniatures: Image.Image) -> list[bytes]:
    """Of each miniature in an image that has them one below another."""
    brightness, *colours = miniatures.convert("YCbCr").split()
    light = brightness.tobytes()
    blue, red = (plane.reduce(SIDE // COLOUR_SIDE).tobytes() for plane in colours)
    area = COLOUR_SIDE**2
    return [
        light[n * BRIGHTNESS : (n + 1) * BRIGHTNESS]
        + blue[n * area : (n + 1) * area]
        + red[n * area : (n + 1) * area]
        for n in range(miniatures.height // SIDE)
    ]
