"""Comparing two files pixel by pixel, once their fingerprints are alike.

Two forms that differ in one digit have the same fingerprint. Compression leaves a small error
along every edge, and another digit leaves a large one in one place.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageStat

from pixmill_models.decoding import Picture, decode
from pixmill_models.formats import Buffer

# Pictures are compared at the size of the smaller, or at this many pixels if that is less.
MOST_PIXELS = 4_000_000
TILE = 16
# In levels of 255, chosen on the training images of scenes and Flickr8k, and on drawn documents.
# The largest difference in brightness may be FLOOR plus SPREAD times what is usual along the
# edges, but never over the ceiling, which is lower for a picture with print.
FLOOR, SPREAD, CEILING, PRINT_CEILING = 4, 2, 22, 8
MOST_IN_A_PATCH, MOST_OVERALL = 20, 3
# The least range of brightness that makes an edge or a stroke.
EDGE = 24

_Size = tuple[int, int]


def are_same(larger: Buffer, smaller: Buffer, *, max_pixels: int) -> bool:
    """Whether two files show the same, or would if neither had a colour profile.

    Raises `BadImage` if one cannot be read.
    """
    side = math.isqrt(MOST_PIXELS)

    def pictures(apply_profile: bool) -> list[Picture]:
        return [
            decode(data, side=side, max_pixels=max_pixels, apply_profile=apply_profile)
            for data in (larger, smaller)
        ]

    shown = pictures(apply_profile=True)
    if _match(*shown):
        return True
    # A lost profile changes the colours everywhere.
    means = [
        ImageStat.Stat(one.pixels.resize((64, 64), Image.Resampling.BOX)).mean for one in shown
    ]
    return np.ptp(means, axis=0).max() > 0.5 and _match(*pictures(apply_profile=False))


def _match(larger: Picture, smaller: Picture) -> bool:
    whole, size = _capped(larger), _capped(smaller)
    one, other = (_resized(picture, size).convert("YCbCr") for picture in (larger, smaller))
    if not _colours_match(one, other):
        return False
    light = _blurred(one.getchannel("Y"))
    errors = _tiles(np.abs(light - _blurred(other.getchannel("Y")))).max(axis=1)
    has_edge = np.ptp(_tiles(light), axis=1) >= EDGE
    usual = np.median(errors[has_edge] if has_edge.any() else errors)
    if errors.max() > min(FLOOR + SPREAD * usual, CEILING):
        return False
    return errors.max() <= _print_ceiling(size, whole) or not _has_print(_resized(larger, whole))


def _print_ceiling(size: _Size, whole: _Size) -> float:
    """Another digit changes less in a reduced copy, and in a picture that is small itself."""
    scale = min(size[0] / whole[0], size[1] / whole[1])
    return PRINT_CEILING * min(1, 2 * scale**1.5, math.sqrt(math.prod(size)) / 500)


def _colours_match(one: Image.Image, other: Image.Image) -> bool:
    """Of two in YCbCr: no patch has another colour, and the whole has no other exposure or tint."""
    first, second = (np.asarray(image.reduce(8), np.int16) for image in (one, other))
    difference = np.abs(first - second)
    return bool(
        difference.max() <= MOST_IN_A_PATCH and difference.mean((0, 1)).max() <= MOST_OVERALL
    )


def _has_print(image: Image.Image) -> bool:
    """Whether a fifth of it is one even ground, and some tiles have thin strokes on theirs."""
    light = np.asarray(image.convert("L"), np.int16)
    if np.convolve(np.bincount(light.ravel()), [1, 1, 1]).max() < light.size / 5:
        return False
    tiles = _tiles(light)
    ink = np.abs(tiles - np.median(tiles, axis=1, keepdims=True))
    ink = ink[(ink <= 6).mean(axis=1) >= 0.5].reshape(-1, TILE, TILE)
    # A pixel of a stroke has the ground on both sides of it, across or down.
    strokes = sum(
        ((one[:, 3:-3] >= EDGE) & (np.maximum(one[:, :-6], one[:, 6:]) <= 8)).sum(axis=(1, 2))
        for one in (ink, ink.mT)
    )
    return bool(np.count_nonzero(strokes >= 8) >= 6)


def _capped(picture: Picture) -> _Size:
    scale = min(1, math.sqrt(MOST_PIXELS / (picture.width * picture.height)))
    return max(1, round(picture.width * scale)), max(1, round(picture.height * scale))


def _resized(picture: Picture, size: _Size) -> Image.Image:
    return picture.pixels.resize(size, Image.Resampling.LANCZOS)


def _blurred(image: Image.Image) -> NDArray[np.int16]:
    return np.asarray(image.filter(ImageFilter.GaussianBlur(1)), np.int16)


def _tiles(values: NDArray[Any]) -> NDArray[Any]:
    """(tiles, TILE * TILE)."""
    values = np.pad(values, [(0, -length % TILE) for length in values.shape], "edge")
    rows = values.reshape(len(values) // TILE, TILE, -1, TILE)
    return rows.swapaxes(1, 2).reshape(-1, TILE * TILE)
