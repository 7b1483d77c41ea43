"""Cheap reduction by whole factors, with no second full-size copy of the picture."""

import math

import numpy as np
from PIL import Image

# Averaging blocks aliases a little, so the last part is left to the model's antialiased resize.
_HEADROOM = 1.5
_BAND_PIXELS = 1_000_000
_PLAIN_MODES = ("L", "RGB", "CMYK", "LAB")
_NO_DATA = 1e30  # maps and instruments mark gaps with the largest float there is


def shrink(image: Image.Image, side: int) -> Image.Image:
    """A new image under three times `side` on each axis, and reduced no further than `side`.

    Its mode is L, LA, RGB, RGBA, CMYK or LAB, or F for grey of more than eight bits.
    """
    image.load()
    across, down = factors(image.size, side)
    if image.mode in _PLAIN_MODES and not image.has_transparency_data:
        return image.reduce((across, down))
    small = _reduce_in_bands(image, across, down)
    if image.mode in ("LA", "RGBA") and small.getchannel("A").getbbox() is None:
        image.putalpha(255)  # all zero: the writer left the channel unused
        return _reduce_in_bands(image, across, down)
    return small


def factors(size: tuple[int, int], side: int) -> tuple[int, int]:
    """What `shrink` divides the width and the height by."""
    across, down = (max(1, int(length / (_HEADROOM * side))) for length in size)
    return across, down


def _reduce_in_bands(image: Image.Image, across: int, down: int) -> Image.Image:
    width, height = image.size
    rows = down * max(1, _BAND_PIXELS // (width * down))
    small = Image.new(_averaging_mode(image), (math.ceil(width / across), math.ceil(height / down)))
    for top in range(0, height, rows):
        band = _convert(image.crop((0, top, width, min(top + rows, height))), small.mode)
        small.paste(band.reduce((across, down)), (0, top // down))
    return small


def _averaging_mode(image: Image.Image) -> str:
    if image.mode.startswith(("I", "F")):
        return "F"
    is_grey = image.mode in ("1", "L", "LA", "La")
    return ("L" if is_grey else "RGB") + ("A" if image.has_transparency_data else "")


def _convert(band: Image.Image, mode: str) -> Image.Image:
    if mode != "F":
        return band.convert(mode)
    values = np.asarray(band, dtype=np.float32)
    return Image.fromarray(np.where(np.abs(values) < _NO_DATA, values, np.float32(0)))
