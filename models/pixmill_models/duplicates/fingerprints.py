"""A picture's fingerprint: a miniature that resizing and recompressing leave almost as it was.

The backbone's vector will not do for finding copies. It puts two shots of one scene closer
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
    brightness, *colours = small.convert("YCbCr").split()
    planes = [brightness, *(plane.reduce(SIDE // COLOUR_SIDE) for plane in colours)]
    return b"".join(plane.tobytes() for plane in planes)
