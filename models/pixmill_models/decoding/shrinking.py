"""Cheap reduction by whole factors, with no second full-size copy of the picture."""

import math
from collections.abc import Callable

from PIL import Image

from pixmill_models.decoding.long_images import grid

# Averaging blocks aliases a little, so the last part is left to the model's antialiased resize.
_HEADROOM = 1.5
_BAND_PIXELS = 1_000_000
_PLAIN_MODES = ("L", "RGB", "CMYK", "LAB")

_Size = tuple[int, int]


def shrink(image: Image.Image, side: int) -> Image.Image:
    """A new image under three times `side` on each axis, and reduced no further than `side`.

    `image` has at most eight bits a channel. The new one's mode is L, LA, RGB, RGBA, CMYK or LAB.
    """
    image.load()
    if image.mode in _PLAIN_MODES and not image.has_transparency_data:
        return image.reduce(factors(image.size, side))
    is_grey = image.mode in ("1", "L", "LA", "La")
    mode = ("L" if is_grey else "RGB") + ("A" if image.has_transparency_data else "")

    def band(rows: slice) -> Image.Image:
        return image.crop((0, rows.start, image.width, rows.stop)).convert(mode)

    return shrink_in_bands(band, image.size, side)


def factors(size: _Size, side: int) -> tuple[int, int]:
    """What `shrink` divides the width and the height by. A long image keeps `side` a part."""
    lengths = (length / parts for length, parts in zip(size, grid(size), strict=True))
    across, down = (max(1, int(length / (_HEADROOM * side))) for length in lengths)
    return across, down


def shrink_in_bands(band: Callable[[slice], Image.Image], size: _Size, side: int) -> Image.Image:
    """As `shrink`, for a picture that `band` gives a few rows at a time, in one of those modes."""
    small = _reduce(band, size, side)
    if small.mode in ("LA", "RGBA") and small.getchannel("A").getbbox() is None:
        # All zero: the writer left the channel unused.
        return _reduce(lambda rows: band(rows).convert(small.mode[:-1]), size, side)
    return small


def bands(size: _Size, multiple: int = 1) -> list[slice]:
    """The rows of a picture, in parts that are small enough to copy."""
    width, height = size
    rows = multiple * max(1, _BAND_PIXELS // (width * multiple))
    return [slice(top, min(top + rows, height)) for top in range(0, height, rows)]


def _reduce(band: Callable[[slice], Image.Image], size: _Size, side: int) -> Image.Image:
    across, down = factors(size, side)
    pieces = [band(rows).reduce((across, down)) for rows in bands(size, down)]
    small = Image.new(pieces[0].mode, (pieces[0].width, math.ceil(size[1] / down)))
    for number, piece in enumerate(pieces):
        small.paste(piece, (0, number * pieces[0].height))
    return small
