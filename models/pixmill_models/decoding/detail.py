"""How sharp a picture is, and whether it is blank. Written once, for numpy and torch.

A sharp edge bends the brightness within one pixel, and a blurred one over many. So sharpness is
the strongest bend over one pixel, as a share of the strongest over eight:

- as a share, because fog and darkness weaken both alike;
- the strongest, so that one sharp subject is enough, whatever is behind it;
- in the worst of four directions, because motion blurs only one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixmill_models.decoding.picture import decode
from pixmill_models.formats import Buffer
from pixmill_models.pixels import Pixels, Square

# A numpy array or a torch tensor.
Array = Any

# What is measured. It is the default backbone's input, which is made anyway.
MEASURED = Square(side=224, resample=Image.Resampling.BILINEAR)
# A picture with less sharpness than this is blurry.
BLURRY = 0.1
_RED_GREEN_BLUE = (0.299, 0.587, 0.114)
_FAR, _TILE = 8, 16
# Steps down and across.
_DIRECTIONS = [(0, 1), (1, 0), (1, 1), (1, -1)]
# Added to the two bends, in levels of brightness, so that a picture with no edges is not blurry.
_NEAR_FLOOR, _FAR_FLOOR = 0.5, 2
# The levels that a blank picture may span: a few, and more if there is noise all over it.
_BLANK_SPAN, _SPAN_FOR_NOISE, _MOST_BLANK_SPAN = 6, 8, 24
# Stars or a line of small print vanish in the square. So a blank picture is looked at again with
# this side, and is not blank if so many pixels differ from the rest by so many levels.
_CLOSER_SIDE, _FEWEST_SPECKS, _SPECK_LEVELS = 1000, 20, 48


@dataclass(frozen=True, kw_only=True)
class Detail:
    sharpness: float
    is_blank: bool

    @property
    def is_blurry(self) -> bool:
        return self.sharpness < BLURRY and not self.is_blank


def detail_of(square: Pixels, size: tuple[int, int]) -> Detail:
    return details_of(measure(square[None], np), [size])[0]


def confirmed(detail: Detail, data: Buffer, *, max_pixels: int) -> Detail:
    """`detail`, unless it calls a file blank that has fine marks. Others are not decoded again."""
    if not detail.is_blank:
        return detail
    picture = decode(data, side=_CLOSER_SIDE, max_pixels=max_pixels)
    counts = np.array(picture.pixels.convert("L").histogram())
    is_far = np.abs(np.arange(256) - counts.argmax()) >= _SPECK_LEVELS
    if counts[is_far].sum() < _FEWEST_SPECKS:
        return detail
    return Detail(sharpness=_NEAR_FLOOR / _FAR_FLOOR, is_blank=False)


def measure(squares: Array, xp: ModuleType) -> Array:
    """(n, side, side, 3) bytes to the (n, 10) floats that `details_of` takes."""
    brightness = sum(
        share * xp.asarray(squares[..., channel], dtype=xp.float32)
        for channel, share in enumerate(_RED_GREEN_BLUE)
    )
    # The far steps reach no pixel that the near ones leave out.
    near = [_bends(brightness, y, x, margin=_FAR) for y, x in _DIRECTIONS]
    far = [_bends(brightness, _FAR * y, _FAR * x, margin=2 * _FAR) for y, x in _DIRECTIONS]
    strongest = [xp.amax(tiles, 1) for tiles in near + far]
    # A row at a time is far faster than a pixel at a time.
    most, least = (one(one(squares, 1), 1) for one in (xp.amax, xp.amin))
    span = xp.asarray(xp.amax(most - least, 1), dtype=xp.float32)
    return xp.stack([*strongest, xp.amin(near[0], 1), span], 1)


def details_of(measured: NDArray[np.float32], sizes: Sequence[tuple[int, int]]) -> list[Detail]:
    """`sizes` are the widths and heights of the upright pictures."""
    bends = np.sqrt(measured[:, :9].astype(np.float64) / (_TILE**2 / 2))
    near, far, noise, span = bends[:, :4], bends[:, 4:8], bends[:, 8], measured[:, 9]
    # Enlarging a small picture to the square softened it. A diagonal step is a longer one.
    across, down = np.maximum(1, MEASURED.side / np.array(sizes)).T
    diagonal = np.sqrt(across * down) / math.sqrt(2)
    near = near * np.stack([across, down, diagonal, diagonal], 1)
    sharpness = ((near + _NEAR_FLOOR) / (far + _FAR_FLOOR)).min(1).clip(max=1).round(3)
    is_blank = span <= np.minimum(_BLANK_SPAN + _SPAN_FOR_NOISE * noise, _MOST_BLANK_SPAN)
    return [
        Detail(sharpness=0.0 if blank else one, is_blank=blank)
        for one, blank in zip(sharpness.tolist(), is_blank.tolist(), strict=True)
    ]


def _bends(brightness: Array, down: int, across: int, *, margin: int) -> Array:
    """(n, side, side) to (n, tiles): the sums of squared second differences, in every other row."""
    end, tiles = MEASURED.side - margin, (MEASURED.side - 2 * margin) // _TILE

    def shifted(y: int, x: int) -> Array:
        return brightness[:, margin + y : end + y : 2, margin + x : end + x]

    bends = shifted(down, across) + shifted(-down, -across)
    bends -= shifted(0, 0)
    bends -= shifted(0, 0)
    bends *= bends
    rows = bends.reshape(-1, tiles, _TILE // 2, tiles * _TILE).sum(2)
    return rows.reshape(-1, tiles**2, _TILE).sum(2)
